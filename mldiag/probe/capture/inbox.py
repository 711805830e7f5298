"""Holds the capture requests that are pending in this process, and runs the thread that receives them."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
from time import monotonic, time
from typing import Any, Callable

from mldiag.model.captures import ON_DEMAND, SCHEDULED, Capture
from mldiag.model.profile_options import ProfileOptions, parse_options
from mldiag.model.quantities import format_seconds
from mldiag.model.requests import Request, lead_seconds
from mldiag.model.schedule import AUTO_SESSION, ClockCapture, Length, Ranks
from mldiag.model.schedule_text import parse_ranks
from mldiag.model.spool_files import REQUESTS_FOLDER
from mldiag.probe import switch_interval
from mldiag.probe.capture.capture_context import CaptureContext, new_capture_record
from mldiag.probe.capture.profiler_session import SCRIPT_PROFILER_RUNNING
from mldiag.probe.capture.timed_capture import TimedCapture
from mldiag.probe.process import current_rank, current_rank_info
from mldiag.probe.recording.spool import write_json
from mldiag.probe.startup.listeners import Listeners
from mldiag.probe.threads import allocate_lock, start_thread

_TICK = 0.2
_TIMEOUT = 600.0  # of a scheduled capture: nobody waits for it, and compiling or evaluating can take long
_SCRIPT_PROFILER_SECONDS = 5.0  # for the script's own profiler to stop


@dataclasses.dataclass
class PendingRequest:
    """A request for a capture that has not started, and how far this process has got with it."""

    request: Request
    ranks: Ranks
    options: ProfileOptions
    since: float
    expires_at: float
    why: str = "the job made no step"  # the reason to give if it expires
    reported: bool = False
    offered_at: float | None = None
    first_step: int | None = None  # where no leader has chosen one
    steps_awaited: int = 0  # by a follower, for its leader's choice
    pace_from: tuple[int, float] | None = None  # the first step that the leader saw since, and when

    def record(self) -> Capture:
        return new_capture_record(self.request.session, self.request.trigger, self.request.why)


class Inbox:
    """Receives requests, and calls ``tick`` on its thread several times a second. ``tick`` must not raise.

    If several ranks have to capture the same steps, one of them, the leader, chooses those steps.
    """

    def __init__(self, context: CaptureContext, tick: Callable[[], object]) -> None:
        self.waiting: dict[str, PendingRequest] = {}
        self.disturbed_until = 0.0  # by a capture, perhaps on another host
        self.clock_capture: ClockCapture | None = None
        self.skipped_repeat: str | None = None  # a session for which this process still owes its offer
        self.context, self._tick = context, tick
        self._folder = context.path(REQUESTS_FOLDER)
        self.started_at = time()
        self._read: set[str] = set()
        self._taken: set[str] = set()
        self.closed = False
        self._newest_repeat = ""
        self._wakeup = allocate_lock()

    def open(self) -> None:
        with contextlib.suppress(RuntimeError):  # at the limit of threads, or exiting: steps still work
            start_thread(self._run)
            Listeners.of(self.context.spool).join(self)

    def close(self) -> None:
        self.closed = True
        Listeners.of(self.context.spool).leave(self)
        switch_interval.restore(self)
        self._wake()

    def _wake(self) -> None:
        with contextlib.suppress(RuntimeError):
            self._wakeup.release()

    def _run(self) -> None:
        while not self.closed:
            self._wakeup.acquire(timeout=self._seconds_to_sleep())
            if not self.closed:
                switch_interval.shorten(self)
                self._tick()
            if not (self._is_electing() or isinstance(self.context.current, TimedCapture)):
                switch_interval.restore(self)
        switch_interval.restore(self)

    def _is_electing(self) -> bool:
        return any(w.offered_at and monotonic() < w.offered_at + 1 for w in list(self.waiting.values()))

    def _seconds_to_sleep(self) -> float:
        clock_capture, left = self.clock_capture, _TICK
        if clock_capture:
            left = self.context.job["created_at"] + clock_capture.at - time()
        return _TICK / 4 if self._is_electing() else min(_TICK, max(0.01, left))

    def poll(self) -> None:
        """Takes in new requests, reports them as received, and expires old ones."""
        if not os.path.isdir(self.context.spool):  # this process has outlived its run
            self.close()
            return
        self._read_new()
        self._add_due_by_clock()
        for waiting in list(self.waiting.values()):
            should_report, record = self._should_report(waiting), waiting.record()
            if monotonic() > waiting.expires_at:
                if self.take(waiting) and should_report:
                    reason = f"{waiting.why} in {format_seconds(waiting.request.timeout)}"
                    self.context.refuse(record, "expired", reason)
            elif should_report and not waiting.reported and record.trigger == ON_DEMAND:
                waiting.reported = True
                record = dataclasses.replace(record, state="requested")
                if not self.context.is_claimed(record):
                    self.context.report(record, as_of=record.updated_at)

    def expire_all(self) -> None:
        for waiting in list(self.waiting.values()):
            if waiting.reported and self.take(waiting):
                reason = "the training process ended before it began"
                self.context.refuse(waiting.record(), "expired", reason)

    def schedule(self, session: str, trigger: str, length: Length, led: bool, why: str | None = None) -> None:
        """Adds a request for a capture that the schedule calls for."""
        ranks = self.context.job["settings"]["profile_ranks"]
        request = Request(session, trigger, time(), length.steps, length.seconds, _TIMEOUT, ranks=ranks)
        self._add(dataclasses.replace(request, leader=self.context.ranks.lowest if led else None, why=why))
        self._wake()

    def take(self, waiting: PendingRequest) -> bool:
        """Removes a request. Returns True to one caller only."""
        self._taken.add(waiting.request.session)
        return self.waiting.pop(waiting.request.session, None) is not None

    def has_taken(self, session: str) -> bool:
        return session in self._taken

    def leads(self, request: Request) -> bool:
        is_this_host = request.leader_writer in (None, os.path.basename(self.context.spool))
        return not request.settled and request.leader == current_rank() and is_this_host

    def needs_leader(self, waiting: PendingRequest) -> bool:
        """Whether several ranks take part, and the leader has not yet made its choice."""
        request = waiting.request
        alone = waiting.ranks.is_single or (
            current_rank_info().world == 1 and len(request.writers or ()) <= 1
        )
        return request.leader is not None and not request.settled and not alone

    def awaits_leader(self, waiting: PendingRequest) -> bool:
        return self.needs_leader(waiting) and not self.leads(waiting.request)

    def publish_choice(self, waiting: PendingRequest, first_step: int | None) -> None:
        """Passes the leader's choice to the other ranks: through the spool, and from there the store."""
        choice: dict[str, Any] = {"settled": True, "first_step": first_step, "requested_at": time()}
        request = waiting.request = dataclasses.replace(waiting.request, **choice)
        self._read.add(request.file_name)
        os.makedirs(self._folder, exist_ok=True)
        write_json(os.path.join(self._folder, request.file_name), dataclasses.asdict(request))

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
        lead = lead_seconds(self.context.job["settings"]["store"])
        self.disturbed_until = max(self.disturbed_until, time() + lead + (request.seconds or 0) + 10)
        if request.writers is None or os.path.basename(self.context.spool) in request.writers:
            self._add(request)

    def _add(self, request: Request) -> None:
        known = self.waiting.get(request.session)
        if known:
            if request.settled and not known.request.settled:
                known.request, known.expires_at = request, monotonic() + request.timeout
        elif request.session not in self._taken:
            given = self.context.job["settings"].get("profile_options", "")
            ranks, options = parse_ranks(request.ranks), parse_options([given, request.options])
            expires_at = monotonic() + request.expires_at - time()
            self.waiting[request.session] = PendingRequest(request, ranks, options, monotonic(), expires_at)

    def _add_due_by_clock(self) -> None:
        elapsed = time() - self.context.job["created_at"]
        while (due := self.clock_capture) and due.at <= elapsed:
            self.clock_capture = self.context.schedule.clock_capture_after(due)
            if due.repeats and self._newest_repeat in self.waiting:  # late ones must not pile up
                self.skipped_repeat = due.session_id if due.length.seconds else None
            else:
                self.schedule(due.session_id, SCHEDULED, due.length, led=True)
                self._newest_repeat = due.session_id if due.repeats else self._newest_repeat

    def _should_report(self, waiting: PendingRequest) -> bool:
        """Only a process that trains reports for its rank, and a follower only if a user is waiting."""
        silent = self.awaits_leader(waiting) and waiting.request.trigger != ON_DEMAND
        return self.context.makes_steps and current_rank() in waiting.ranks and not silent

    def wait_for_script_profiler(self, waiting: PendingRequest) -> None:
        if monotonic() > waiting.since + _SCRIPT_PROFILER_SECONDS and self.take(waiting):
            self.context.refuse(waiting.record(), "skipped", SCRIPT_PROFILER_RUNNING)

    def is_promised(self, request: Request) -> bool:
        """Whether the schedule names this very capture, so that skipping it needs an explanation."""
        promised = (capture.session_id for capture in self.context.schedule.promised_clock_captures())
        return request.session == AUTO_SESSION or request.session in promised
