"""Starts the requests for a duration, in the one process that should take each for its rank."""

from __future__ import annotations

from time import monotonic, time
from typing import Callable

from mldiag.model.captures import ON_DEMAND
from mldiag.probe import frameworks
from mldiag.probe.capture import election, tracing
from mldiag.probe.capture.capture_context import CaptureContext
from mldiag.probe.capture.inbox import Inbox, Waiting
from mldiag.probe.capture.timed_capture import TimedCapture
from mldiag.probe.profilers import find_profiler
from mldiag.probe.ranks import current_rank

_FRAMEWORK_SECONDS = 60.0  # into a process's life, a capture by the clock waits for its framework to start


def start_due(inbox: Inbox, desk: CaptureContext, starting: Callable[[], None]) -> None:
    """Call on the inbox's thread. ``starting`` is called before each capture."""
    for waiting in list(inbox.waiting.values()):
        vote = election.Election(desk.spool, waiting.request.session)
        if waiting.request.seconds is not None and _is_chosen(inbox, desk, waiting, vote):
            _try_to_start(inbox, desk, waiting, vote, starting)


def _is_chosen(inbox: Inbox, desk: CaptureContext, waiting: Waiting, vote: election.Election) -> bool:
    if waiting.offered_at is None:
        # Also from a rank that is not asked: that shows a wrapper without a rank not to be rank 0.
        waiting.offered_at = monotonic()
        vote.offer(desk.makes_steps, inbox.born_at)
    if current_rank() not in waiting.ranks or inbox.awaits_leader(waiting):
        return False
    if desk.is_claimed(waiting.record()):
        inbox.take(waiting)
        return False
    voted = monotonic() > waiting.offered_at + election.SECONDS
    return desk.makes_steps or (voted and vote.is_won(current_rank()))


def _try_to_start(
    inbox: Inbox,
    desk: CaptureContext,
    waiting: Waiting,
    vote: election.Election,
    starting: Callable[[], None],
) -> None:
    request, record, profiler = waiting.request, waiting.record(), find_profiler(waiting.options.framework)
    assert request.seconds is not None
    young = time() < inbox.born_at + _FRAMEWORK_SECONDS and not desk.makes_steps
    if request.trigger != ON_DEMAND and young and not profiler and frameworks.any_loaded():
        return
    if desk.current is not None:
        waiting.why = "another capture did not finish"
    elif tracing.obstacle() == tracing.THEIRS_RUNNING:
        inbox.wait_for_theirs(waiting)
    elif desk.is_over_budget(record, explain=inbox.is_promised(request)):
        inbox.take(waiting)
    elif desk.take_turn(capture := TimedCapture(desk, record, request.seconds, profiler, waiting.options)):
        if inbox.closed or not inbox.take(waiting) or not desk.claim(record):
            capture.end_turn()
            return
        starting()
        capture.start(lambda: vote.other_stacks(record.rank))
        if inbox.needs_leader(waiting):
            inbox.settle(waiting, None)
