"""What became of one rank's part of a profile session."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

CaptureState = Literal["capturing", "stalled", "uploading", "done", "failed", "skipped"]

UNFINISHED: tuple[CaptureState, ...] = ("capturing", "stalled", "uploading")


@dataclass(frozen=True)
class Capture:
    session: str
    rank: int
    trigger: str  # "scheduled" or "programmatic"
    state: CaptureState
    updated_at: float
    first_step: int | None = None  # the steps that it really holds
    last_step: int | None = None
    reason: str | None = None
    cut_off: bool = False  # it holds less than was asked for
    size: int = 0  # the bytes that the profiler wrote

    @property
    def uses_budget(self) -> bool:
        return self.state == "done" and self.trigger != "on_demand"

    @property
    def folder(self) -> str:
        """Where its files wait, inside the spool."""
        return f"captures/{self.session}/rank-{self.rank}"

    @property
    def traces(self) -> str:
        """What the profiler writes there. The folder above outlives it, to show that the session is taken."""
        return f"{self.folder}/plugins"
