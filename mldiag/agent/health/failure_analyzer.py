"""The agent's verdict. It sees all of the output, also what the store has no room for."""

from __future__ import annotations

import dataclasses
import functools
import threading
import time

from mldiag.agent.collect.log_backlog import Piece, Place
from mldiag.analysis.diagnosis.log_filter import LogFilter
from mldiag.analysis.diagnosis.rules import RuleBook, load_rules
from mldiag.analysis.diagnosis.series import Series
from mldiag.analysis.diagnosis.timing import PRECISION, stamp
from mldiag.model.causes import Verdict
from mldiag.model.errors import SettingError
from mldiag.model.secrets import Masker
from mldiag.model.states import Outcome
from mldiag.settings import Settings
from mldiag.store.formats.records import Status


class FailureAnalyzer:
    """What it holds is not masked, and so stays in memory."""

    def __init__(self, settings: Settings, masker: Masker) -> None:
        self._rules, self._masker = functools.cache(functools.partial(_rules, settings)), masker
        self._sieve, self._lock = LogFilter(self._rules), threading.Lock()
        self._stamped_at = 0.0
        self._fault: Exception | None = None

    def hear(self, lines: bytes, written_at: float | None, place: Place | None = None) -> None:
        """Takes the job's next lines. It never raises, because the stored log depends on its caller."""
        now = written_at or time.time()
        with self._lock:
            try:
                if abs(now - self._stamped_at) > PRECISION:
                    self._stamped_at = now
                    self._sieve.add(stamp(now))
                if self._fault is None:
                    self._sieve.add(lines, place)
            except Exception as error:
                self._fault = error

    def evidence(self) -> list[Piece]:
        """The output that a verdict would be drawn from: errors and their context, wherever they were."""
        with self._lock:
            parts = list(self._sieve.labelled_parts())
        return [Piece(place._replace(offset=place.offset + start), data) for place, start, data in parts]

    def verdict(self, status: Status, outcome: Outcome, series: Series) -> Verdict:
        from mldiag.analysis.diagnosis.stored import host_verdict  # most jobs never need it

        if self._fault:
            raise self._fault
        with self._lock:
            excerpt = list(self._sieve.excerpt())
        ended = dataclasses.replace(status, outcome=outcome)
        return host_verdict(ended, excerpt, series, self._rules(), self._masker)


def _rules(settings: Settings) -> RuleBook:
    try:
        return load_rules(settings.failure_rules)
    except SettingError:  # they were sound when the job started
        return load_rules()
