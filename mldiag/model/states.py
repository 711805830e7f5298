"""Describes how a job ended, and derives a run's state from those of its hosts."""

from __future__ import annotations

import signal
from dataclasses import dataclass
from typing import Collection, Iterable, Literal

State = Literal["running", "succeeded", "failed", "cancelled", "skipped", "lost"]

UNSUCCESSFUL: tuple[State, ...] = ("failed", "cancelled", "lost")
INCOMPLETE = "incomplete"  # the kind of event in a status that was stored ahead of its data
# Stored statuses are compared with this text, so it must not change.
VANISHED = "the process ended inside the block without a word: SIGKILL, a crash, or os._exit"

_STRONGEST_FIRST: tuple[State, ...] = ("running", "failed", "lost", "cancelled", "skipped", "succeeded")
_STOP_REQUESTS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


@dataclass(frozen=True)
class Outcome:
    """How a job ended on one host. Death by a signal has the exit code that a shell would show."""

    state: State
    exit_code: int | None = None
    signal: str | None = None
    error: str | None = None


def outcome_of_process(
    returncode: int, received: Collection[int] = (), skip_codes: Collection[int] = ()
) -> Outcome:
    """Interpret a return code, which is negative for a signal. ``received`` are signals sent to it."""
    if returncode < 0:
        state: State = "cancelled" if -returncode in _STOP_REQUESTS else "failed"
        return Outcome(state, 128 - returncode, signal_name(-returncode))
    if returncode in skip_codes:
        return Outcome("skipped", returncode)
    if returncode == 0:
        return Outcome("succeeded", 0)
    for number in _STOP_REQUESTS:
        if number in received:
            return Outcome("cancelled", returncode, signal_name(number))
    return Outcome("failed", returncode)


def outcome_of_block(error: BaseException | None) -> Outcome:
    """Interpret the end of a ``with`` block. The process lives on, so only ``sys.exit`` gives a code."""
    if error is None:
        return Outcome("succeeded")
    if isinstance(error, SystemExit):
        if error.code is None or isinstance(error.code, int):
            return outcome_of_process((error.code or 0) & 0xFF)
        return Outcome("failed", 1, error=describe_error(error))
    if isinstance(error, KeyboardInterrupt):
        return Outcome("cancelled", signal="SIGINT")
    return Outcome("failed", error=describe_error(error))


def describe_outcome(outcome: Outcome) -> str:
    code = f"exit code {outcome.exit_code}" if outcome.exit_code else None
    error = (outcome.error or "").partition("\n")[0][:200]
    details = ", ".join(filter(None, [outcome.signal, code, error]))
    return f"{outcome.state} ({details})" if details else outcome.state


def describe_error(error: BaseException) -> str:
    try:
        text = str(error)
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def combined_state(states: Iterable[State]) -> State:
    return min(states, key=_STRONGEST_FIRST.index)


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
