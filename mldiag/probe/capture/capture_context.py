"""The state that all captures of one process share: which is running, the budget, and their reports."""

from __future__ import annotations

import contextlib
import dataclasses
import glob
import os
import threading
from typing import Callable, Protocol

from mldiag.model.captures import ON_DEMAND, PROGRAMMATIC, SCHEDULED, Capture, CaptureState
from mldiag.model.names import PROFILER
from mldiag.model.profile_options import ProfileOptions
from mldiag.model.requests import NEWS_FILE
from mldiag.model.schedule import Ranks, Schedule
from mldiag.probe.process import current_rank, current_rank_info
from mldiag.probe.recording.clock import now
from mldiag.probe.recording.context import RecordingContext
from mldiag.probe.safety import at_exit

_SIZE_FILE = "size"


class ActiveCapture(Protocol):
    """A capture that is under way. Only the training thread reports steps, but any thread may stop it."""

    finished: threading.Event
    is_requested: bool

    def step_began(self, step: int) -> None: ...

    def step_ended(self, step: int) -> None: ...

    def stop(self, reason: str) -> None: ...


class CaptureContext:
    """Lets one capture run at a time, claims its session for this process, and reports to the agent."""

    def __init__(self, recording: RecordingContext, on_exit: Callable[[], None]) -> None:
        self._on_exit = on_exit
        self.spool, self.job, self.clock = recording.spool, recording.job, recording.clock
        self.note, self._spent = recording.writer.note, recording.spent
        self.schedule, self.ranks, self.options = Schedule(), Ranks(None), ProfileOptions()
        self.training_thread: int | None = None
        self.finished_count = 0
        self._active: dict[str, ActiveCapture] = {}
        self._claimed: list[str] = []
        self._reclaimable: frozenset[str] = frozenset()
        self._reported_budget = False

    @property
    def current(self) -> ActiveCapture | None:
        """The one capture that is under way, until its trace is written."""
        return self._active.get("holder")

    @property
    def makes_steps(self) -> bool:
        return bool(self.clock.next) and self.clock.timed

    def paused_training(self, since: float) -> None:
        """Counts the time since ``since`` as the profiler's, and keeps it out of the step time."""
        self._spent(PROFILER, since)
        self.clock.pause(since)

    def acquire(self, capture: ActiveCapture) -> bool:
        """Makes ``capture`` the current one, and returns False if another one is."""
        return self._active.setdefault("holder", capture) is capture  # atomic, and never waits

    def stop_at_exit(self) -> None:
        """Makes sure that the capture stops before the framework's own exit hooks run."""
        at_exit(self._on_exit)

    def release(self, capture: ActiveCapture) -> None:
        if self.current is capture:
            self.finished_count += 1
            self._active.clear()

    def claim(self, record: Capture) -> bool:
        """Claims a session for this process. Of several processes with one rank, the first gets it."""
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
        """Reports a capture's state. The newest report wins; ``as_of`` dates one that may arrive late."""
        record = dataclasses.replace(record, updated_at=as_of or now(), pid=os.getpid())
        self.note({"kind": "capture", **dataclasses.asdict(record)})
        if record.trigger == ON_DEMAND:  # a user is waiting, so wake the agent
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
        """Whether the run's budget is used up. Reports the first skipped session, or any with ``explain``."""
        reason = None if record.trigger == ON_DEMAND else self._why_over_budget(record.rank)
        if reason and (explain or not self._reported_budget):
            self._reported_budget = self._reported_budget or record.trigger != PROGRAMMATIC
            self.refuse(record, "skipped", reason)
        return reason is not None

    def _why_over_budget(self, rank: int) -> str | None:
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
        # No rank knows what the others have written, so each has an equal share.
        sharers = sum(each in self.ranks for each in range(current_rank_info().world or 1)) or 1
        if most_bytes is not None and sum(sizes) * sharers >= most_bytes:
            return "the run's budget of bytes is used up"
        return None


def new_capture_record(session: str, trigger: str, reason: str | None = None) -> Capture:
    return Capture(session, current_rank(), trigger, "capturing", now(), reason=reason)


def join_reasons(*reasons: str | None) -> str | None:
    return "; ".join(filter(None, reasons)) or None
