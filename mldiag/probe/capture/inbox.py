"""The requests that wait in this process, and the thread that takes them in."""

from __future__ import annotations

import _thread
import contextlib
import dataclasses
import json
import os
from time import monotonic, time
from typing import Callable

from mldiag.model.captures import ON_DEMAND, SCHEDULED, Capture
from mldiag.model.options import ProfileOptions, parse_options
from mldiag.model.quantities import format_seconds
from mldiag.model.requests import REQUESTS_FOLDER, Request, lead_seconds
from mldiag.model.schedule import Appointment, Length, Ranks
from mldiag.model.schedule_text import parse_ranks
from mldiag.probe.capture import tracing
from mldiag.probe.capture.capture_context import CaptureContext, new_record
from mldiag.probe.ranks import current_place, current_rank
from mldiag.probe.threads import start_thread

_TICK = 0.2
_OWN_TIMEOUT = 600.0  # nobody waits for a scheduled capture, and compiling or evaluating can take long
_THEIRS_SECONDS = 5.0  # for the script's own profiler to stop

_allocate_lock = _thread.allocate_lock


@dataclasses.dataclass
class Waiting:
    request: Request
    ranks: Ranks
    options: ProfileOptions
    since: float
    expires_at: float
    why: str = "the job made no step"  # that it has not started
    reported: bool = False
    offered_at: float | None = None
    first_step: int | None = None  # where no leader has chosen one
    steps_awaited: int = 0  # by a follower, for its leader's choice
    pace_from: tuple[int, float] | None = None  # for a leader: the first step that it saw after it

    def record(self) -> Capture:
        return new_record(self.request.session, self.request.trigger, self.request.why)


class Inbox:
    """``tick`` is called on the inbox's thread, several times a second. It must not raise."""

    def __init__(self, desk: CaptureContext, tick: Callable[[], object]) -> None:
        self.waiting: dict[str, Waiting] = {}
        self.disturbed_until = 0.0  # by a capture, perhaps on another host
        self.appointment: Appointment | None = None
        self._desk, self._tick = desk, tick
        self._folder = desk.path(REQUESTS_FOLDER)
        self.born_at = time()
        self._read: set[str] = set()
        self._over: set[str] = set()
        self.closed = False
        self._newest_repeat = ""
        self._alarm = _allocate_lock()

    def open(self) -> None:
        with contextlib.suppress(RuntimeError):  # at the limit of threads, or exiting: steps still work
            start_thread(self._watch)

    def close(self) -> None:
        self.closed = True
        self._wake()

    def _wake(self) -> None:
        with contextlib.suppress(RuntimeError):
            self._alarm.release()

    def _watch(self) -> None:
        while not self.closed:
            self._alarm.acquire(timeout=self._seconds_to_sleep())
            if not self.closed:
                self._tick()

    def _seconds_to_sleep(self) -> float:
        appointment, left = self.appointment, _TICK
        if appointment:
            left = self._desk.job["created_at"] + appointment.at - time()
        voting = any(w.offered_at and monotonic() < w.offered_at + 1 for w in list(self.waiting.values()))
        return _TICK / 4 if voting else min(_TICK, max(0.01, left))

    def look(self) -> None:
        if not os.path.isdir(self._desk.spool):  # this process has outlived its run
            self.close()
            return
        self._read_new()
        self._keep_appointment()
        for waiting in list(self.waiting.values()):
            tells, record = self._is_ours_to_tell(waiting), waiting.record()
            if monotonic() > waiting.expires_at:
                if self.take(waiting) and tells:
                    reason = f"{waiting.why} in {format_seconds(waiting.request.timeout)}"
                    self._desk.refuse(record, "expired", reason)
            elif tells and not waiting.reported and record.trigger == ON_DEMAND:
                waiting.reported = True
                record = dataclasses.replace(record, state="requested")
                if not self._desk.is_claimed(record):
                    self._desk.report(record, as_of=record.updated_at)

    def expire_all(self) -> None:
        for waiting in list(self.waiting.values()):
            if waiting.reported and self.take(waiting):
                self._desk.refuse(waiting.record(), "expired", "the training process ended before it began")

    def ask(self, session: str, trigger: str, length: Length, led: bool, why: str | None = None) -> None:
        """For a capture that the schedule calls for."""
        ranks = self._desk.job["settings"]["profile_ranks"]
        request = Request(session, trigger, time(), length.steps, length.seconds, _OWN_TIMEOUT, ranks=ranks)
        self._add(dataclasses.replace(request, leader=self._desk.ranks.lowest if led else None, why=why))
        self._wake()

    def take(self, waiting: Waiting) -> bool:
        """True for one caller alone."""
        self._over.add(waiting.request.session)
        return self.waiting.pop(waiting.request.session, None) is not None

    def leads(self, request: Request) -> bool:
        writer = os.path.basename(self._desk.spool)
        return (
            not request.settled
            and request.leader == current_rank()
            and request.leader_writer in (None, writer)
        )

    def needs_leader(self, waiting: Waiting) -> bool:
        request = waiting.request
        alone = waiting.ranks.is_single or (current_place().world == 1 and len(request.writers or ()) <= 1)
        return request.leader is not None and not request.settled and not alone

    def awaits_leader(self, waiting: Waiting) -> bool:
        return self.needs_leader(waiting) and not self.leads(waiting.request)

    def settle(self, waiting: Waiting, first_step: int | None) -> None:
        """Passes the request on to the other ranks: through the spool, and by the agent through the store."""
        request = dataclasses.replace(
            waiting.request, settled=True, first_step=first_step, requested_at=time()
        )
        waiting.request = request
        self._read.add(request.file_name)
        os.makedirs(self._folder, exist_ok=True)
        draft = os.path.join(self._folder, f".{os.getpid()}")
        with open(draft, "w") as file:
            json.dump(dataclasses.asdict(request), file)
        os.rename(draft, os.path.join(self._folder, request.file_name))

    def _read_new(self) -> None:
        try:
            names = os.listdir(self._folder)
        except OSError:
            return
        for name in sorted(set(names) - self._read):
            if name.endswith(".json"):
                self._read.add(name)
                with contextlib.suppress(FileNotFoundError), open(os.path.join(self._folder, name)) as file:
                    self._receive(Request(**json.load(file)))

    def _receive(self, request: Request) -> None:
        lead = lead_seconds(self._desk.job["settings"]["store"])
        self.disturbed_until = max(self.disturbed_until, time() + lead + (request.seconds or 0) + 10)
        if request.writers is None or os.path.basename(self._desk.spool) in request.writers:
            self._add(request)

    def _add(self, request: Request) -> None:
        known = self.waiting.get(request.session)
        if known:
            if request.settled:
                known.request, known.expires_at = request, monotonic() + request.timeout
        elif request.session not in self._over:
            given = self._desk.job["settings"].get("profile_options", "")
            options, left = parse_options([given, request.options]), request.expires_at - time()
            waiting = Waiting(request, parse_ranks(request.ranks), options, monotonic(), monotonic() + left)
            self.waiting[request.session] = waiting

    def _keep_appointment(self) -> None:
        elapsed = time() - self._desk.job["created_at"]
        while (due := self.appointment) and due.at <= elapsed:
            self.appointment = self._desk.schedule.appointment_after(due)
            if not (due.repeats and self._newest_repeat in self.waiting):  # late ones must not pile up
                self.ask(due.session_id, SCHEDULED, due.length, led=True)
                self._newest_repeat = due.session_id if due.repeats else self._newest_repeat

    def _is_ours_to_tell(self, waiting: Waiting) -> bool:
        """Only a process that trains speaks for its rank, and a follower only of what somebody waits for."""
        silent = self.awaits_leader(waiting) and waiting.request.trigger != ON_DEMAND
        return self._desk.makes_steps and current_rank() in waiting.ranks and not silent

    def wait_for_theirs(self, waiting: Waiting) -> None:
        if monotonic() > waiting.since + _THEIRS_SECONDS and self.take(waiting):
            self._desk.refuse(waiting.record(), "skipped", tracing.THEIRS_RUNNING)

    def is_promised(self, request: Request) -> bool:
        return any(a.session_id == request.session for a in self._desk.schedule.promised_appointments())
