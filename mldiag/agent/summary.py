"""How a job ended, for whoever started it. It comes from the agent, so it needs no working store."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mldiag.model.captures import Capture
from mldiag.model.names import STEP_TIME
from mldiag.model.states import Outcome, describe_outcome
from mldiag.store.records import Status

_METRICS_IN_A_LINE = 6
_PROFILES_SHOWN = 5


@dataclass(frozen=True)
class Summary:
    run_id: str
    name: str
    attempt: str
    outcome: Outcome
    step: int | None
    last_metrics: dict[str, float]
    step_timing: str | None
    captures: list[Capture]
    tensorboard_dir: str
    delivered: bool  # False: the rest waits in the spool for ``mldiag sync``

    @classmethod
    def of(cls, status: Status, spool: Path, tensorboard_dir: str, delivered: bool) -> Summary:
        """Call before the spool is removed."""
        assert status.outcome is not None
        facts = (status.step, status.last_metrics, status.step_timing, status.captures)
        return cls(
            status.run_id, status.name, status.attempt, status.outcome, *facts, tensorboard_dir, delivered
        )

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Summary:
        captures = [Capture(**capture) for capture in fields["captures"]]
        return cls(**{**fields, "outcome": Outcome(**fields["outcome"]), "captures": captures})

    def lines(self) -> list[str]:
        headline = f"run {self.run_id} {describe_outcome(self.outcome)}"
        if self.step is not None:
            headline += f" at step {self.step}"
        shown = [
            f"{name if name.isprintable() else ascii(name)}={value:.4g}"
            + (" (host-timed)" if name == STEP_TIME and self.step_timing == "host" else "")
            for name, value in list(self.last_metrics.items())[:_METRICS_IN_A_LINE]
        ]
        profiles = [f"profile {line}" for line in self.profile_lines(_PROFILES_SHOWN)]
        return [f"{headline}: {', '.join(shown)}" if shown else headline, *profiles]

    def profile_lines(self, most: int) -> list[str]:
        """One for each of the newest sessions, whatever the number of its ranks."""
        sessions = list({capture.session: capture for capture in reversed(self.captures)}.values())
        return [_describe_capture(capture) for capture in sessions[:most][::-1]]


def _describe_capture(capture: Capture) -> str:
    steps = "" if capture.first_step is None else f", steps {capture.first_step}-{capture.last_step}"
    return f"{capture.session}: {capture.state}{steps}" + (f" ({capture.reason})" if capture.reason else "")
