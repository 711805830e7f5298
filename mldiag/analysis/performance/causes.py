"""Ranks what made a run slower or faster, and says each in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mldiag.analysis.performance.attribution import Difference, OperationDifference, singled_out
from mldiag.analysis.performance.goodput import PARTS, Goodput
from mldiag.model.quantities import describe_seconds

_LEAST_SHARE = 0.1  # of the change in step time
_LEAST_OF_THE_RUN, _LEAST_SECONDS = 0.05, 1.0
_IN_WORDS = {
    "input": "waiting for input",
    "compile": "compiling again",
    "compute": "compute, over many operations",
    "communication": "communication, which includes waiting for other ranks",
    "other": "time outside any operation, such as Python's",
}
_UNPROFILED = "work that only profiles of both runs can split"


@dataclass(frozen=True)
class Cause:
    """``kind`` is "operation", "slow_rank" or a part of a step, or "restart" or a part of goodput."""

    kind: str
    name: str | None  # the operation's, or the rank's number
    seconds: float  # more than in the base
    per: str  # "step" or "run"
    text: str


def of_steps(
    parts: Sequence[Difference],
    operations: Sequence[OperationDifference],
    straggler: tuple[int, float] | None,
    traced: bool,
) -> list[Cause]:
    """The greatest first."""
    change, causes = sum(part.change for part in parts), []
    if straggler and change > 0 and straggler[1] > change / 2:
        rank, lag = straggler
        causes.append(Cause("slow_rank", str(rank), min(lag, change), "step", f"waiting for rank {rank}"))
    for part in sorted(parts, key=lambda part: -part.change / change):
        if part.change / change < _LEAST_SHARE:
            break
        named = singled_out(operations, part) if part.name == "compute" else []
        causes += [
            Cause("operation", each.name, each.change, "step", f"the operation {each.name}") for each in named
        ]
        if not named:
            text = _UNPROFILED if part.name == "other" and not traced else _IN_WORDS[part.name]
            causes.append(Cause(part.name, None, part.change, "step", text))
    return causes


def of_wall_time(base: Goodput, run: Goodput, told: Sequence[Cause], stretch: float) -> list[Cause]:
    """What took longer outside the steps, but for what is ``told`` already.

    ``stretch`` is the factor by which a busier machine has made the run's steps longer than the base's.
    """
    least = max(_LEAST_SECONDS, _LEAST_OF_THE_RUN * run.wall_time)
    causes = [
        cause
        for cause in _outside_steps(base, run, {cause.kind for cause in told}, stretch)
        if cause.seconds >= least
    ]
    return sorted(causes, key=lambda cause: -cause.seconds)


def in_order(of_steps: Sequence[Cause], of_run: Sequence[Cause], steps: int) -> list[Cause]:
    """Those of a step come first, unless restarts cost more than the steps' change did over the whole run."""
    in_steps = steps * sum(cause.seconds for cause in of_steps)
    restarts = [cause for cause in of_run[:1] if cause.kind == "restart" and cause.seconds > in_steps]
    return [*restarts, *of_steps, *of_run[len(restarts) :]]


def _outside_steps(base: Goodput, run: Goodput, told: set[str], stretch: float) -> Iterator[Cause]:
    skipped = {"productive", "redone", "input_wait", *(["startup"] if "compile" in told else [])}
    if run.restart_time > base.restart_time:
        skipped |= {"startup", "queueing"}
        restarts = f"{run.restarts} restart{'s' * (run.restarts != 1)}"
        text = restarts + f", with {run.steps_redone:,} steps done again" * bool(run.steps_redone)
        # Steps that a retry may have repeated were repeated, as far as the run has more than the base.
        surplus = min(run.steps_unsure, max(0, run.steps - base.steps)) / max(1, run.steps)
        seconds = run.restart_time + surplus * run.parts["productive"] - base.restart_time
        yield Cause("restart", None, seconds, "run", text)
    for name in (name for name in PARTS if name not in skipped):
        text = "time outside the training loop" if name == "other" else PARTS[name]
        own = run.parts[name] / (1.0 if name == "queueing" else max(1.0, stretch))
        yield Cause("outside_loop" if name == "other" else name, None, own - base.parts[name], "run", text)


def describe_change(seconds: float) -> str:
    return f"{'-' if seconds < 0 else '+'}{describe_seconds(abs(seconds))}"
