"""What all kinds of capture share in one process: the turn, claims on sessions, the budget and reports."""

from __future__ import annotations

import contextlib
import dataclasses
import glob
import os
import threading
from typing import Any, Callable, Protocol

from mldiag.model.captures import ON_DEMAND, PROGRAMMATIC, SCHEDULED, Capture, CaptureState
from mldiag.model.names import PROFILER
from mldiag.model.options import ProfileOptions
from mldiag.model.requests import NEWS_FILE
from mldiag.model.schedule import Ranks, Schedule
from mldiag.probe.ranks import current_place, current_rank
from mldiag.probe.recording.clock import StepClock, now

_SIZE_FILE = "size"


class Running(Protocol):
    """A capture under way. Only the training thread reports steps; any thread may end it."""

    finished: threading.Event
    is_requested: bool

    def step_began(self, step: int) -> None: ...

    def step_ended(self, step: int) -> None: ...

    def give_way(self, reason: str) -> None: ...


class CaptureContext:
    def __init__(
        self,
        spool: str,
        job: dict[str, Any],
        clock: StepClock,
        note: Callable[[dict[str, Any]], None],
        spent: Callable[[str, float], None],
    ) -> None:
        self.spool, self.job, self.clock, self._note = spool, job, clock, note
        self._spent = spent
        self.schedule, self.ranks, self.options = Schedule(), Ranks(None), ProfileOptions()
        self.training_thread: int | None = None
        self.turns = 0  # that have ended
        self._turn: dict[str, Running] = {}
        self._claimed: list[str] = []
        self._reclaimable: frozenset[str] = frozenset()
        self._refused_for_budget = False

    @property
    def current(self) -> Running | None:
        """The one capture that is under way, until its trace is written."""
        return self._turn.get("holder")

    @property
    def makes_steps(self) -> bool:
        return bool(self.clock.next) and self.clock.timed

    def held_up_training(self, since: float) -> None:
        self._spent(PROFILER, since)
        self.clock.pause(since)

    def take_turn(self, capture: Running) -> bool:
        return self._turn.setdefault("holder", capture) is capture  # atomic, and never waits

    def end_turn(self, capture: Running) -> None:
        if self.current is capture:
            self.turns += 1
            self._turn.clear()

    def claim(self, record: Capture) -> bool:
        """Several processes can share a rank; the first to reach a session takes it."""
        if not os.path.isdir(self.spool):  # the run has ended
            return False
        try:
            os.makedirs(self.path(record.folder))
        except FileExistsError:
            return record.folder in self._reclaimable
        if record.trigger == SCHEDULED:
            self._claimed.append(record.folder)
        return True

    def is_claimed(self, record: Capture) -> bool:
        return os.path.exists(self.path(record.folder))

    def allow_claims_again(self) -> None:
        self._reclaimable = frozenset(self._claimed)

    def path(self, relative: str) -> str:
        return os.path.join(self.spool, relative)

    def report(self, record: Capture, as_of: float | None = None) -> None:
        """The newest report counts. ``as_of`` is for one that another thread's may overtake."""
        record = dataclasses.replace(record, updated_at=as_of or now(), pid=os.getpid())
        self._note({"kind": "capture", **dataclasses.asdict(record)})
        if record.trigger == ON_DEMAND:  # somebody is waiting to hear
            with contextlib.suppress(OSError), open(self.path(NEWS_FILE), "wb") as news:
                news.write(os.urandom(8))

    def refuse(self, record: Capture, state: CaptureState, reason: str) -> None:
        if self.claim(record):
            self.report(dataclasses.replace(record, state=state, reason=reason))

    def report_done(self, record: Capture) -> None:
        paths = glob.glob(f"{glob.escape(self.path(record.traces))}/**", recursive=True)
        record = dataclasses.replace(record, size=sum(map(os.path.getsize, filter(os.path.isfile, paths))))
        if record.uses_budget:
            with contextlib.suppress(OSError), open(self.path(f"{record.folder}/{_SIZE_FILE}"), "w") as file:
                file.write(str(record.size))
        self.report(record)

    def is_over_budget(self, record: Capture, explain: bool = False) -> bool:
        """If so, the session is skipped. Of sessions that repeat without end, only the first says so."""
        reason = None if record.trigger == ON_DEMAND else self._spent_budget(record.rank)
        if reason and (explain or not self._refused_for_budget):
            self._refused_for_budget = self._refused_for_budget or record.trigger != PROGRAMMATIC
            self.refuse(record, "skipped", reason)
        return reason is not None

    def _spent_budget(self, rank: int) -> str | None:
        settings = self.job["settings"]
        most, most_bytes = settings.get("max_captures"), settings.get("max_capture_bytes")
        if most is None and most_bytes is None:
            return None
        sizes = []
        for path in glob.glob(f"{glob.escape(self.spool)}/captures/*/rank-{rank}/{_SIZE_FILE}"):
            with contextlib.suppress(OSError, ValueError), open(path) as file:
                sizes.append(int(file.read()))
        if most is not None and len(sizes) >= most:
            return "the run's budget of captures is used up"
        # No rank hears what the others have written, so each has an equal share.
        sharers = sum(each in self.ranks for each in range(current_place().world or 1)) or 1
        if most_bytes is not None and sum(sizes) * sharers >= most_bytes:
            return "the run's budget of bytes is used up"
        return None


def new_record(session: str, trigger: str, reason: str | None = None) -> Capture:
    return Capture(session, current_rank(), trigger, "capturing", now(), reason=reason)


def joined(*reasons: str | None) -> str | None:
    return "; ".join(filter(None, reasons)) or None
