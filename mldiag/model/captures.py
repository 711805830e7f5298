"""The record of one rank's part in a profile session."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

CaptureState = Literal[
    "requested", "capturing", "stalled", "uploading", "done", "failed", "skipped", "expired"
]

UNFINISHED: tuple[CaptureState, ...] = ("capturing", "stalled", "uploading", "requested")

SCHEDULED, PROGRAMMATIC, ON_DEMAND, TRIGGERED = "scheduled", "programmatic", "on_demand", "triggered"
STACKS_FILE = "stacks.txt"
NO_RANK = -1  # marks a host's record of a request that none of its processes has answered yet


@dataclass(frozen=True)
class Capture:
    """The state of one rank's capture. Its fields are stored in the run's status."""

    session: str
    rank: int
    trigger: str
    state: CaptureState
    updated_at: float
    first_step: int | None = None  # the steps that it really holds
    last_step: int | None = None
    reason: str | None = None
    cut_off: bool = False  # it holds less than was asked for
    size: int = 0  # the bytes that the profiler wrote
    profiler: str | None = None  # a framework, or "python" for sampled stacks
    started_at: float | None = None
    slowed_from: int | None = None  # the steps that ran, even in part, under the profiler
    slowed_to: int | None = None
    has_stacks: bool = False
    pid: int | None = None  # of the process that reported it; None for the agent's own record
    bystander: bool = False  # none of its host's ranks was chosen

    @property
    def uses_budget(self) -> bool:
        return self.state == "done" and self.trigger != ON_DEMAND

    @property
    def folder(self) -> str:
        """The folder in the spool where its files wait for upload."""
        return f"captures/{self.session}/rank-{self.rank}"

    @property
    def traces(self) -> str:
        """The profiler's output. Its parent folder outlives it, to mark the session as taken."""
        return f"{self.folder}/plugins"

    def slowed_steps(self, rank: int) -> tuple[int, float] | None:
        """Return the first and last step of ``rank`` that this capture slowed down."""
        first = self.first_step if self.slowed_from is None else self.slowed_from
        last = self.last_step if self.slowed_to is None else self.slowed_to
        if first is None:
            return None
        # The other ranks wait, in their next step, while this one writes its trace.
        return first, float("inf") if last is None else last + (rank != self.rank)
