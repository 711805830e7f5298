"""Works out why a job failed. It sees all of the output, including what the stored log has no room for."""

from __future__ import annotations

import dataclasses
import functools
import threading
import time

from mldiag.agent.collect.log_backlog import LogPiece, LogPosition
from mldiag.analysis.diagnosis.log_filter import LogFilter
from mldiag.analysis.diagnosis.rules import RuleBook, load_rules
from mldiag.analysis.diagnosis.series import HostMeasurements
from mldiag.analysis.diagnosis.timing import PRECISION, stamp
from mldiag.model.causes import Verdict
from mldiag.model.errors import SettingError
from mldiag.model.secrets import Masker
from mldiag.model.states import Outcome
from mldiag.settings import Settings
from mldiag.store.formats.records import Status


class FailureAnalyzer:
    """Keeps the lines that look like errors, and draws a verdict. They are unmasked, so never saved."""

    def __init__(self, settings: Settings, masker: Masker) -> None:
        self._rules, self._masker = functools.cache(functools.partial(_rules, settings)), masker
        self._filter, self._lock = LogFilter(self._rules), threading.Lock()
        self._stamped_at = 0.0
        self._error: Exception | None = None

    def add_lines(self, lines: bytes, written_at: float | None, place: LogPosition | None = None) -> None:
        """Takes the job's next lines. It never raises, because the stored log depends on its caller."""
        now = written_at or time.time()
        with self._lock:
            try:
                if abs(now - self._stamped_at) > PRECISION:
                    self._stamped_at = now
                    self._filter.add(stamp(now))
                if self._error is None:
                    self._filter.add(lines, place)
            except Exception as error:
                self._error = error

    def evidence(self) -> list[LogPiece]:
        """Returns the output that a verdict would be drawn from: the errors and their context."""
        with self._lock:
            parts = list(self._filter.labelled_parts())
        return [LogPiece(place._replace(offset=place.offset + start), data) for place, start, data in parts]

    def verdict(self, status: Status, outcome: Outcome, series: HostMeasurements) -> Verdict:
        from mldiag.analysis.diagnosis.stored import host_verdict  # most jobs never need it

        if self._error:
            raise self._error
        with self._lock:
            excerpt = list(self._filter.excerpt())
        ended = dataclasses.replace(status, outcome=outcome)
        return host_verdict(ended, excerpt, series, self._rules(), self._masker)


def _rules(settings: Settings) -> RuleBook:
    try:
        return load_rules(settings.failure_rules)
    except SettingError:  # they were valid when the job started
        return load_rules()
