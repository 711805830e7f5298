"""Requests the capture of the schedule ``auto``, once the job's warm-up is over."""

from __future__ import annotations

import dataclasses

from mldiag.model.captures import SCHEDULED
from mldiag.model.schedule import AUTO_SESSION, Length
from mldiag.model.steady import warm_up_steps
from mldiag.model.warm_up import WarmUp, steps_to_capture
from mldiag.probe.capture.inbox import Inbox
from mldiag.probe.capture.speed import compilations, count_compilations
from mldiag.probe.process import current_rank
from mldiag.probe.profilers import find_profiler
from mldiag.probe.recording.clock import now

_LAST_STEPS = 3  # of a loop that would end without a capture
_SHORTEST_LOOP = 5
_LONGEST_EXTRA_SECONDS = 10.0  # that a long loop waits although its steps have settled
_MOST_QUEUED_STEPS = 32  # how far JAX lets the host run ahead of the device


class AutoCapture:
    """Watches every step until the capture is requested. The lowest chosen rank decides for all.

    If the length of the script's loop is known, a long loop gets a longer warm-up, and a short one has its
    last steps captured at the latest. Each rank works those out for itself, since there is no time to agree.
    """

    def __init__(self, inbox: Inbox) -> None:
        self.is_done = False
        self.wants_loop_length = True  # only before the first step, so that all ranks go by the same loop
        self._inbox, self._context = inbox, inbox.context
        self._warm_up = WarmUp()
        self._counts = (0, 0)
        self._is_requested = False
        self._earliest = 0.0
        self._latest: int | None = None
        count_compilations()

    def loop_begins(self, first: int, length: int) -> None:
        if length >= _SHORTEST_LOOP:
            self._earliest, self._latest = first + warm_up_steps(length), first + length - _LAST_STEPS

    def step_done(self, step: int) -> None:
        context, self.wants_loop_length = self._context, False
        if self._inbox.has_taken(AUTO_SESSION) or current_rank() not in context.ranks:
            self.is_done = True
        elif step + 1 == self._latest:
            self._request_last_steps(step + 1)
            self.is_done = True
        elif current_rank() == context.ranks.lowest and not self._is_requested:
            self._watch(step)
        elif self._latest is None or step >= self._latest:
            self.is_done = True

    def _watch(self, step: int) -> None:
        context, warm_up = self._context, self._warm_up
        counts = (context.finished_count, compilations())
        warm_up.step_done(step, now() - context.clock.paused, bool(context.current) or counts != self._counts)
        self._counts = counts
        is_late_enough = step + 1 >= self._earliest or warm_up.seconds >= _LONGEST_EXTRA_SECONDS
        if is_late_enough and (warm_up.has_settled or warm_up.has_lasted_too_long):
            self._is_requested = True
            steps = steps_to_capture(max(warm_up.step_time, self._queued_step_time()))
            if self._latest is not None and step < self._latest:
                steps = min(steps, self._latest + _LAST_STEPS - step - 1)
            why = None if warm_up.has_settled else "the step time had not settled, or compiling went on"
            self._inbox.schedule(AUTO_SESSION, SCHEDULED, Length(steps), True, why)

    def _queued_step_time(self) -> float:
        """Waits for the device, as the capture will. Long steps seem tiny while the host only queues them."""
        profiler, began_at = find_profiler(self._context.options.framework), now()
        if profiler:
            profiler.wait_for_device()
        return (now() - began_at) / min(self._warm_up.steps, _MOST_QUEUED_STEPS)

    def _request_last_steps(self, first: int) -> None:
        inbox = self._inbox
        inbox.schedule(AUTO_SESSION, SCHEDULED, Length(_LAST_STEPS), False)
        waiting = inbox.waiting.get(AUTO_SESSION)
        if waiting and (waiting.request.first_step is None or waiting.request.first_step > first):
            why = "these are the last steps of a short loop, whose warm-up may not be over"
            choice = {"steps": _LAST_STEPS, "first_step": first, "settled": True, "why": why}
            waiting.request = dataclasses.replace(waiting.request, **choice)  # type: ignore[arg-type]
