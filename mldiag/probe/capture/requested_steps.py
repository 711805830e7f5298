"""Finds the step at which a request for a number of steps begins, the same on every rank."""

from __future__ import annotations

import dataclasses
import math
from time import monotonic

from mldiag.model.requests import lead_seconds
from mldiag.model.schedule import Schedule, Window
from mldiag.probe.capture.capture_context import join_reasons
from mldiag.probe.capture.inbox import Inbox, PendingRequest
from mldiag.probe.capture.profiler_session import CAPTURE_RUNNING, SCRIPT_PROFILER_RUNNING, why_blocked
from mldiag.probe.capture.step_capture import StepCapture
from mldiag.probe.process import current_rank
from mldiag.probe.profilers import find_profiler
from mldiag.probe.profilers.python import PythonProfiler

_PACE_SECONDS = 0.1
_WINDOWS_AVOIDED = 3
_STEPS_TO_CHOOSE = 3  # the most that a leader needs, once steps are slow


def start_step_request(inbox: Inbox, step: int) -> None:
    """Starts the capture of a request that is due, if there is one. Call it as ``step`` begins."""
    for waiting in list(inbox.waiting.values()):
        is_asked = waiting.request.steps and current_rank() in waiting.ranks
        if is_asked and _is_due(inbox, waiting, step) and _start(inbox, waiting, step):
            return


def _is_due(inbox: Inbox, waiting: PendingRequest, step: int) -> bool:
    request = waiting.request
    assert request.steps is not None
    if inbox.needs_leader(waiting):
        if inbox.leads(request):
            _choose_first_step(inbox, waiting, step)
        else:
            waiting.why = f"rank {request.leader}, which chooses the steps for all, chose none"
            waiting.steps_awaited += 1
            if waiting.steps_awaited <= _STEPS_TO_CHOOSE:
                waiting.expires_at = monotonic() + request.timeout
        return False
    if request.first_step is None and not waiting.first_step:
        waiting.first_step = _clear_of_windows(inbox.context.schedule, step, request.steps)
    first = waiting.first_step if request.first_step is None else request.first_step
    if first is not None and step < first:
        waiting.why = f"the job did not reach step {first}"
        waiting.expires_at = monotonic() + request.timeout  # it is on its way there
        return False
    return True


def _choose_first_step(inbox: Inbox, waiting: PendingRequest, step: int) -> None:
    """Picks a step that all ranks will hear of in time. It measures the speed, which may have changed."""
    context, request, at = inbox.context, waiting.request, monotonic()
    assert request.steps is not None
    if context.current is not None:
        waiting.pace_from, waiting.why = None, "another capture did not finish"
    elif waiting.pace_from is None or step <= waiting.pace_from[0]:
        waiting.pace_from = (step, at)
    elif at - waiting.pace_from[1] >= _PACE_SECONDS:
        steps_a_second = (step - waiting.pace_from[0]) / (at - waiting.pace_from[1])
        ahead = math.ceil(steps_a_second * lead_seconds(context.job["settings"]["store"]))
        others = [other.request for other in list(inbox.waiting.values())]
        taken = [other.first_step + other.steps for other in others if other.first_step and other.steps]
        earliest = max([step + ahead, *taken])
        inbox.publish_choice(waiting, _clear_of_windows(context.schedule, earliest, request.steps))
    else:
        return
    waiting.expires_at = max(waiting.expires_at, at + request.timeout * (context.current is None))


def _clear_of_windows(schedule: Schedule, earliest: int, length: int) -> int:
    """Returns a first step that avoids the scheduled windows, if they leave a long enough gap."""
    first = earliest
    for _ in range(_WINDOWS_AVOIDED):
        window = schedule.next_window(first)
        if window is None or window.first >= first + length:
            return first
        first = window.last + 1
    window = schedule.next_window(earliest)
    return window.last + 1 if window else earliest


def _start(inbox: Inbox, waiting: PendingRequest, step: int) -> bool:
    context, request, record = inbox.context, waiting.request, waiting.record()
    assert request.steps is not None
    blocker = CAPTURE_RUNNING if context.current else why_blocked()
    if blocker:
        waiting.why = "another capture did not finish"
        if blocker == SCRIPT_PROFILER_RUNNING:
            inbox.wait_for_script_profiler(waiting)
        return False
    if not inbox.take(waiting) or context.is_over_budget(record, explain=inbox.is_promised(request)):
        return False
    window, late_because = Window(step, step + request.steps - 1), None
    if request.first_step is not None and step > request.first_step:
        agreed = Window(request.first_step, request.first_step + request.steps - 1)
        late_because = f"the ranks agreed on {agreed}, and this one could not begin before step {step}"
        if step <= agreed.last:
            window = agreed
        else:
            record = dataclasses.replace(record, reason=join_reasons(record.reason, late_because))
    profiler = find_profiler(waiting.options.framework) or PythonProfiler()
    if claimed := context.claim(record):
        StepCapture(context, record, profiler, window, late_because, is_requested=True).start(waiting.options)
    return claimed
