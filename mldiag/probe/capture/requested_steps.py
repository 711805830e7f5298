"""Finds the step at which a request for a number of steps begins, the same on every rank."""

from __future__ import annotations

import dataclasses
import math
from time import monotonic

from mldiag.model.options import ProfileOptions
from mldiag.model.requests import lead_seconds
from mldiag.model.schedule import Schedule, Window
from mldiag.probe.capture import tracing
from mldiag.probe.capture.capture_context import CaptureContext, joined
from mldiag.probe.capture.inbox import Inbox, Waiting
from mldiag.probe.capture.running_capture import RunningCapture
from mldiag.probe.profilers import find_profiler
from mldiag.probe.profilers.python import PythonProfiler
from mldiag.probe.ranks import current_rank

_PACE_SECONDS = 0.1
_WINDOWS_AVOIDED = 3
_STEPS_TO_CHOOSE = 3  # the most that a leader needs, once steps are slow


def next_requested(
    inbox: Inbox, desk: CaptureContext, step: int
) -> tuple[RunningCapture, ProfileOptions] | None:
    """Call as ``step`` begins. The capture that it returns has its session claimed, and is to be started."""
    for waiting in list(inbox.waiting.values()):
        if waiting.request.steps and current_rank() in waiting.ranks and _is_due(inbox, desk, waiting, step):
            capture = _claim(inbox, desk, waiting, step)
            if capture:
                return capture, waiting.options
    return None


def _is_due(inbox: Inbox, desk: CaptureContext, waiting: Waiting, step: int) -> bool:
    request = waiting.request
    assert request.steps is not None
    if inbox.needs_leader(waiting):
        if inbox.leads(request):
            _lead(inbox, desk, waiting, step)
        else:
            waiting.why = f"rank {request.leader}, which chooses the steps for all, chose none"
            waiting.steps_awaited += 1
            if waiting.steps_awaited <= _STEPS_TO_CHOOSE:
                waiting.expires_at = monotonic() + request.timeout
        return False
    if request.first_step is None:
        waiting.first_step = waiting.first_step or _clear_of_windows(desk.schedule, step, request.steps)
    first = waiting.first_step if request.first_step is None else request.first_step
    if first is not None and step < first:
        waiting.why = f"the job did not reach step {first}"
        waiting.expires_at = monotonic() + request.timeout  # it is on its way there
        return False
    return True


def _lead(inbox: Inbox, desk: CaptureContext, waiting: Waiting, step: int) -> None:
    """Measures the pace afresh: the job may have just left an evaluation, or become slow."""
    request, at = waiting.request, monotonic()
    assert request.steps is not None
    if desk.current is not None:
        waiting.pace_from, waiting.why = None, "another capture did not finish"
    elif waiting.pace_from is None or step <= waiting.pace_from[0]:
        waiting.pace_from = (step, at)
    elif at - waiting.pace_from[1] >= _PACE_SECONDS:
        steps_a_second = (step - waiting.pace_from[0]) / (at - waiting.pace_from[1])
        ahead = math.ceil(steps_a_second * lead_seconds(desk.job["settings"]["store"]))
        others = [other.request for other in list(inbox.waiting.values())]
        taken = [other.first_step + other.steps for other in others if other.first_step and other.steps]
        inbox.settle(waiting, _clear_of_windows(desk.schedule, max([step + ahead, *taken]), request.steps))
    else:
        return
    waiting.expires_at = max(waiting.expires_at, at + request.timeout * (desk.current is None))


def _clear_of_windows(schedule: Schedule, earliest: int, length: int) -> int:
    """Where no gap is long enough, a scheduled window will cut the capture short."""
    first = earliest
    for _ in range(_WINDOWS_AVOIDED):
        window = schedule.next_window(first)
        if window is None or window.first >= first + length:
            return first
        first = window.last + 1
    window = schedule.next_window(earliest)
    return window.last + 1 if window else earliest


def _claim(inbox: Inbox, desk: CaptureContext, waiting: Waiting, step: int) -> RunningCapture | None:
    request, record = waiting.request, waiting.record()
    assert request.steps is not None
    obstacle = tracing.OURS_RUNNING if desk.current else tracing.obstacle()
    if obstacle:
        waiting.why = "another capture did not finish"
        if obstacle == tracing.THEIRS_RUNNING:
            inbox.wait_for_theirs(waiting)
        return None
    if not inbox.take(waiting) or desk.is_over_budget(record, explain=inbox.is_promised(request)):
        return None
    window, late_because = Window(step, step + request.steps - 1), None
    if request.first_step is not None and step > request.first_step:
        agreed = Window(request.first_step, request.first_step + request.steps - 1)
        late_because = f"the ranks agreed on {agreed}, and this one could not begin before step {step}"
        if step <= agreed.last:
            window = agreed
        else:
            record = dataclasses.replace(record, reason=joined(record.reason, late_because))
    profiler = find_profiler(waiting.options.framework) or PythonProfiler()
    capture = RunningCapture(desk, record, profiler, window, late_because, is_requested=True)
    return capture if desk.claim(record) else None
