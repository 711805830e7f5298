"""Works out where a retry resumed training, when it numbers its steps from the beginning again."""

from __future__ import annotations

import bisect
import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

from mldiag.analysis.performance.steps import StepTable

LossCurve = Sequence[tuple[float, float]]  # times and values, in the order recorded

_COMPARED = 10
_MIN_DISTINCT = 3
_NEAR = 0.25  # of the way from an attempt's first losses to its last


class StepOffset(NamedTuple):
    """How an attempt's step numbers relate to those of the first attempt."""

    shift: int  # add this to the attempt's step numbers to get the first attempt's
    unsure: int  # how many earlier steps this attempt may or may not have repeated
    note: str | None


def place_attempts(attempts: Sequence[StepTable], losses: Callable[[int], LossCurve]) -> list[StepOffset]:
    """Return each attempt's offset. ``losses`` reads the losses of the attempt at an index."""
    offsets, earlier = list[StepOffset](), list[int]()
    for index, steps in enumerate(attempts):
        offset = StepOffset(0, 0, None)
        if steps and earlier and _counts_again(attempts[earlier[0]], steps):
            before = [(at, attempts[at], offsets[at].shift) for at in earlier]
            offset = _place(index, before, steps, losses)
        offsets.append(offset)
        earlier += [index] if steps else []
    return offsets


def _counts_again(first: StepTable, later: StepTable) -> bool:
    """Whether the later attempt restarted its count. One that did not took it from a checkpoint."""
    stride = first.numbers[1] - first.numbers[0] if len(first) > 1 else 1
    return later.numbers[0] <= first.numbers[0] <= 2 * max(1, stride)


def _place(
    index: int,
    earlier: Sequence[tuple[int, StepTable, int]],
    steps: StepTable,
    losses: Callable[[int], LossCurve],
) -> StepOffset:
    values = [value for _, value in losses(index)[:_COMPARED]]
    for at, before, shift in reversed(earlier):
        if (row := _repeated_from(before, losses(at), values)) is not None:
            return StepOffset(shift + before.numbers[row] - steps.numbers[0], 0, None)
    at, last, shift = earlier[-1]
    known = losses(at)
    continues = bool(values and known) and abs(values[0] - known[-1][1]) < abs(values[0] - known[0][1])
    reason = (
        "Its loss continues from there, so at most the steps after the last checkpoint were repeated"
        if continues
        else "No loss shows whether it resumed or began again"
    )
    note = (
        f"Attempt {index + 1} counts its steps from the beginning, after {sum(last.counts):,} steps of "
        f"attempt {at + 1}. {reason}. They are counted as productive."
    )
    return StepOffset(shift + max(last.numbers) + 1 - steps.numbers[0], sum(last.counts), note)


def _repeated_from(steps: StepTable, known: LossCurve, later: Sequence[float]) -> int | None:
    """The row of ``steps`` from which the ``later`` losses repeat the ``known`` ones."""
    values = [value for _, value in known]
    count = min(len(later), len(values))
    if len(set(values)) < _MIN_DISTINCT or not count:
        return None
    if len(set(later)) >= _MIN_DISTINCT:  # a seeded job gives the very same values again
        for first in range(len(values) - _MIN_DISTINCT + 1):
            pairs = zip(values[first : first + count], later, strict=False)
            if all(math.isclose(one, other, rel_tol=1e-6) for one, other in pairs):
                recorded_at = known[first][0]
                return min(len(steps) - 1, bisect.bisect_left(steps.ends, recorded_at)) if first else 0
    count = max(1, min(count, len(values) // 4))
    head, tail, again = (statistics.fmean(each) for each in (values[:count], values[-count:], later[:count]))
    noise = statistics.pstdev(values[-max(3, count) :]) / math.sqrt(count)
    return 0 if abs(head - tail) > 5 * noise and abs(again - head) < _NEAR * abs(head - tail) else None
