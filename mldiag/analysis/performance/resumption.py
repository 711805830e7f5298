"""Works out where a retry took up the training, when its steps count from the beginning again."""

from __future__ import annotations

import bisect
import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mldiag.analysis.performance.steps import Steps

Losses = Sequence[tuple[float, float]]  # times and values, in the order recorded

_COMPARED = 10
_LEAST_DISTINCT = 3
_NEAR = 0.25  # of the way from an attempt's first losses to its last


class Placement(NamedTuple):
    shift: int  # added to an attempt's step numbers, it puts them on the first attempt's count
    unsure: int  # earlier steps of which the data does not show whether this attempt did them again
    note: str | None


def place_attempts(attempts: Sequence[Steps], losses: Callable[[int], Losses]) -> list[Placement]:
    """One for each attempt. ``losses`` reads those of the attempt at an index."""
    placements, earlier = list[Placement](), list[int]()
    for index, steps in enumerate(attempts):
        placement = Placement(0, 0, None)
        if steps and earlier and _counts_again(attempts[earlier[0]], steps):
            placement = _place(
                index, [(at, attempts[at], placements[at].shift) for at in earlier], steps, losses
            )
        placements.append(placement)
        earlier += [index] if steps else []
    return placements


def _counts_again(first: Steps, later: Steps) -> bool:
    """A count that does not begin at the beginning was taken from a checkpoint, and so can be believed."""
    stride = first.numbers[1] - first.numbers[0] if len(first) > 1 else 1
    return later.numbers[0] <= first.numbers[0] <= 2 * max(1, stride)


def _place(
    index: int, earlier: Sequence[tuple[int, Steps, int]], steps: Steps, losses: Callable[[int], Losses]
) -> Placement:
    values = [value for _, value in losses(index)[:_COMPARED]]
    for at, before, shift in reversed(earlier):
        if (row := _repeated_from(before, losses(at), values)) is not None:
            return Placement(shift + before.numbers[row] - steps.numbers[0], 0, None)
    at, last, shift = earlier[-1]
    known = losses(at)
    goes_on = bool(values and known) and abs(values[0] - known[-1][1]) < abs(values[0] - known[0][1])
    reason = (
        "Its loss goes on from where that ended, so at most those after the last checkpoint were done again"
        if goes_on
        else "No loss shows whether it resumed or began again"
    )
    note = (
        f"Attempt {index + 1} counts its steps from the beginning, after {sum(last.counts):,} steps of "
        f"attempt {at + 1}. {reason}. They are counted as productive."
    )
    return Placement(shift + max(last.numbers) + 1 - steps.numbers[0], sum(last.counts), note)


def _repeated_from(steps: Steps, known: Losses, later: Sequence[float]) -> int | None:
    """The row of ``steps`` from which the ``later`` losses repeat the ``known`` ones."""
    values = [value for _, value in known]
    count = min(len(later), len(values))
    if len(set(values)) < _LEAST_DISTINCT or not count:
        return None
    if len(set(later)) >= _LEAST_DISTINCT:  # a seeded job gives the very same values again
        for first in range(len(values) - _LEAST_DISTINCT + 1):
            pairs = zip(values[first : first + count], later, strict=False)
            if all(math.isclose(one, other, rel_tol=1e-6) for one, other in pairs):
                recorded_at = known[first][0]
                return min(len(steps) - 1, bisect.bisect_left(steps.ends, recorded_at)) if first else 0
    count = max(1, min(count, len(values) // 4))
    head, tail, again = (statistics.fmean(each) for each in (values[:count], values[-count:], later[:count]))
    noise = statistics.pstdev(values[-max(3, count) :]) / math.sqrt(count)
    return 0 if abs(head - tail) > 5 * noise and abs(again - head) < _NEAR * abs(head - tail) else None
