"""What the parts of a recorder share, and how they report a problem without raising it in the job."""

from __future__ import annotations

import json
import os
from typing import Any, Callable, Mapping, TypeVar

from mldiag.model.names import SPENT
from mldiag.model.secrets import Masker
from mldiag.model.states import describe_error
from mldiag.probe.process import current_rank, describe_process
from mldiag.probe.recording.clock import StepClock, now
from mldiag.probe.recording.spool import JOB_FILE, NO_STEP_TIME, SpoolWriter, share_secrets
from mldiag.probe.safety import raised_by_signal_handler
from mldiag.probe.startup import environment_watch

_MAX_WARNINGS = 20
_SHORTEST_SPAN = 1e-4

Result = TypeVar("Result")


class RecordingContext:
    """Holds the job's settings, the step clock and the spool writer of one recorder."""

    def __init__(self, spool: str, block: str | None, sibling: RecordingContext | None) -> None:
        self.spool, self.clock, self.writer = spool, StepClock(), SpoolWriter(spool, current_rank, block)
        self.job: dict[str, Any] = sibling.job if sibling else read_job(spool)
        self.is_described: bool = sibling.is_described if sibling else False
        self._warned: set[str] = sibling._warned if sibling else set()
        if sibling:
            sibling.is_described = True  # this one will describe the process

    def guarded(self, action: Callable[..., Result], *arguments: Any) -> Result | None:
        """Calls ``action``. If it raises, warns and returns None."""
        try:
            return action(*arguments)
        except Exception as error:
            self.report_error(error)
            return None

    def report_error(self, error: Exception) -> None:
        if raised_by_signal_handler(error):
            raise error
        self.warn(type(error).__name__, f"diagnostics continue after an error: {describe_error(error)}")

    def warn(self, about: str, text: str) -> None:
        """Sends a warning to the agent, which prints one for each subject across all the job's processes."""
        if about not in self._warned and len(self._warned) < _MAX_WARNINGS:
            self._warned.add(about)
            self.writer.note({"kind": "warning", "about": about, "text": text, "time": now()})

    def warn_of_refused(self, reasons: Mapping[str, str]) -> None:
        for name, reason in reasons.items():
            self.warn(f"metric {name}", f"the metric {name!r} is not recorded: {reason}")

    def spent(self, name: str, since: float) -> None:
        """Records that the time from ``since`` until now went to ``name``, such as compiling."""
        at = now()
        if at - since >= _SHORTEST_SPAN:
            self.guarded(self.writer.row, SPENT, (name,), (self.clock.step, at, NO_STEP_TIME, at - since))

    def describe_process(self) -> None:
        self.is_described = True
        facts, masker = describe_process(), self.masker({})
        self.writer.note({"kind": "process", **facts, "flags": masker.data(facts["flags"])})

    def masker(self, config: dict[str, Any]) -> Masker:
        """Returns a masker for the secrets in the environment and ``config``, and sends them to the agent."""
        masker = Masker()
        masker.learn_environment(os.environ)
        masker.learn_config(config)
        environment_watch.masker.add(masker.values)
        share_secrets(self.spool, masker.values)
        return masker


def read_job(spool: str) -> Any:
    with open(os.path.join(spool, JOB_FILE), "rb") as file:
        return json.load(file)
