"""Takes the machine's share out of two runs' times, and says how sure that is.

A time is stretched by the delay that others cause, and its part on a CPU also by that CPU's speed. How strongly a job
responds to each depends on the job: Python loses far more to a shared core than a matrix product does, and threads
that spin while they wait for each other lose more than the delay. So both responses begin at what is usual, and are
then fitted to how the steps followed the machine within the two runs.
"""

from __future__ import annotations

import bisect
import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mldiag.analysis.performance.machine import Conditions, MachineRecord
from mldiag.analysis.performance.ratio import Points
from mldiag.analysis.performance.steps import Steps


class Response(NamedTuple):
    """By how much the logarithm of a time rises with that of a cause, and the standard error of that."""

    slope: float
    error: float


_TO_DELAY = Response(1.0, 0.04)
_TO_DELAY_OF_THREADS = Response(1.0, 0.15)
_UNKNOWN = Response(1.0, 0.7)
_TO_SHARED_CORE = Response(0.7, 0.3)
_TO_CLOCK = Response(1.0, 0.3)
_ONE_SIDED = Response(0.5, 0.25)  # the other run may have had the same machine, or an idle one
_SEVERAL_THREADS = 1.2
_REFUTED = 3  # standard errors
_DELAY_NOISE, _SPEED_NOISE = 0.04, 0.06  # of one sample
_SAMPLES_IN_A_BLOCK = 1
_MOST_DELAY = 0.95
_MOST_BLOCKS = 30
_LEAST_NOISE = 0.01


class Block(NamedTuple):
    """Neighbouring points of one run, and what the machine did meanwhile."""

    points: Points
    conditions: Conditions
    samples: int = 1

    @property
    def seconds(self) -> float:
        return sum(seconds for seconds, _ in self.points)

    @property
    def stretch(self) -> float:
        """The logarithm of the factor by which the delay made it longer. A busy device hides the delay."""
        return -math.log1p(-min(self.conditions.delay, 1 - self.conditions.device_busy, _MOST_DELAY))

    @property
    def on_cpu(self) -> float:
        """The share of its own time that depends on the CPU's speed."""
        found = self.conditions
        return max(0.0, min(found.running / max(1 - found.delay, 1 - _MOST_DELAY), 1 - found.device_busy))


class OwnTimes(NamedTuple):
    base: Points
    run: Points
    error: float  # the standard error that this adds to the logarithm of their ratio


def blocks_of(steps: Steps, rows: Sequence[int], machine: MachineRecord) -> list[Block]:
    """Of the points at ``rows``. Their order stays."""
    spanned = steps.ends[rows[-1]] - steps.ends[rows[0]] + steps.seconds[rows[0]] if rows else 0.0
    if not rows or sum(steps.seconds[row] for row in rows) > 1.5 * spanned:
        return []  # the script records times that are not those of this clock
    first, last = (bisect.bisect_left(machine.times, steps.ends[rows[at]]) for at in (0, -1))
    size = max(_SAMPLES_IN_A_BLOCK, (last - first) // _MOST_BLOCKS)
    left_out = sorted(steps.pauses.difference(rows))
    blocks = []
    for _, group in itertools.groupby(
        rows, lambda row: bisect.bisect_left(machine.times, steps.ends[row]) // size
    ):
        own = list(group)
        start, end = steps.ends[own[0]] - steps.seconds[own[0]], steps.ends[own[-1]]
        found = machine.between(start, end)
        # A long step that is left out was most likely the one that the machine held up.
        pauses = left_out[bisect.bisect_left(left_out, own[0]) : bisect.bisect_left(left_out, own[-1])]
        paused = sum(steps.own[row] - steps.usual * steps.counts[row] for row in pauses) / (
            end - start or 1.0
        )
        if 0 < paused < 1:
            taken = min(found.delay, paused)
            found = found._replace(
                delay=(found.delay - taken) / (1 - paused),
                running=(found.running - paused + taken) / (1 - paused),
            )
        blocks.append(Block([(steps.seconds[row], steps.counts[row]) for row in own], found, size))
    return blocks


def mean_conditions(blocks: Sequence[Block]) -> Conditions:
    weights = [block.seconds or 1e-9 for block in blocks]
    columns = zip(*(block.conditions for block in blocks), strict=True)
    return Conditions(
        *(sum(map(float.__mul__, map(float, column), weights)) / sum(weights) for column in columns)
    )


def own_times(base: Sequence[Block], run: Sequence[Block], is_device_unseen: bool = False) -> OwnTimes:
    """Both runs' points as they would be without any delay, on the faster one's CPU.

    ``is_device_unseen`` says that the job has an accelerator, and that it is not known how busy that was.
    """
    pair, means = (base, run), [mean_conditions(base), mean_conditions(run)]
    clocks = [statistics.median(block.conditions.hash_task for block in blocks) or 1.0 for blocks in pair]
    usual = min(mean.python_task / clock for mean, clock in zip(means, clocks, strict=True)) or 1.0

    def causes(block: Block, clock: float) -> tuple[float, float, float]:
        shared = math.log(block.conditions.python_task / clock / usual or 1.0)
        return block.stretch, block.on_cpu * shared, block.on_cpu * math.log(clock / min(clocks))

    found = [[causes(block, clock) for block in blocks] for blocks, clock in zip(pair, clocks, strict=True)]
    several = max(mean.busy_threads for mean in means) > _SEVERAL_THREADS
    to_delay = _ONE_SIDED if is_device_unseen else _TO_DELAY_OF_THREADS if several else _TO_DELAY
    rows = [row for blocks, own in zip(pair, found, strict=True) for row in _deviations(blocks, own)]
    fitted, free = (_fit(rows, (prior, _TO_SHARED_CORE)) for prior in (to_delay, _UNKNOWN))
    if abs(free[0].slope - to_delay.slope) > _REFUTED * math.hypot(free[0].error, to_delay.error):
        fitted = free
    # A job that does not respond to a shared core does not respond to the clock either.
    clock_slope = min(1.0, fitted[0].slope)
    responses = (*fitted, Response(clock_slope, _TO_CLOCK.error))
    return _corrected(pair, found, responses)


def one_sided(blocks: Sequence[Block]) -> tuple[Points, float]:
    """A run's points and their error, when nothing is known of the other run's machine."""
    stretch = Block([], mean_conditions(blocks)).stretch
    factor = math.exp(-_ONE_SIDED.slope * stretch)
    points = [(seconds * factor, count) for block in blocks for seconds, count in block.points]
    return points, _ONE_SIDED.error * stretch


def _corrected(
    pair: Sequence[Sequence[Block]],
    causes: Sequence[Sequence[Sequence[float]]],
    responses: Sequence[Response],
) -> OwnTimes:
    points, means = [], []
    for blocks, own in zip(pair, causes, strict=True):
        factors = [math.exp(-sum(r.slope * x for r, x in zip(responses, each, strict=True))) for each in own]
        scaled = list(zip(blocks, factors, strict=True))
        points.append(
            [(seconds * factor, count) for block, factor in scaled for seconds, count in block.points]
        )
        weights = [block.seconds * factor or 1e-9 for block, factor in scaled]
        means.append(
            [sum(map(float.__mul__, weights, column)) / sum(weights) for column in zip(*own, strict=True)]
        )
    errors = (each.error * (after - before) for each, before, after in zip(responses, *means, strict=True))
    return OwnTimes(points[0], points[1], math.hypot(*errors))


def _deviations(
    blocks: Sequence[Block], causes: Sequence[Sequence[float]]
) -> Iterator[tuple[float, float, float]]:
    """Each block's step time, delay and CPU speed, as logarithms and apart from the run's means."""
    kept = [(block, own) for block, own in zip(blocks, causes, strict=True) if block.seconds > 0]
    if len(kept) < 3:
        return
    times = [math.log(block.seconds / sum(count for _, count in block.points)) for block, _ in kept]
    columns = []
    for column, noise in (
        (times, 0.0),
        ([own[0] for _, own in kept], _DELAY_NOISE),
        ([own[1] for _, own in kept], _SPEED_NOISE),
    ):
        mean, variance = statistics.fmean(column), statistics.variance(column)
        # The samples' own noise would flatten the slope, so only the variation beyond it counts.
        real = max(0.0, 1 - noise**2 / blocks[0].samples / variance) if variance else 0.0
        columns.append([real * (value - mean) for value in column])
    yield from zip(*columns, strict=True)


def _fit(
    rows: Sequence[tuple[float, float, float]], priors: tuple[Response, Response]
) -> tuple[Response, Response]:
    """Least squares with a normal prior on each of the two slopes."""
    fitted = priors
    if len(rows) <= 4:
        return fitted
    yy, ya, yb, aa, ab, bb = (sum(row[i] * row[j] for row in rows) for i in range(3) for j in range(i, 3))
    for _ in range(5):  # the noise and the slopes depend on each other
        one, other = fitted[0].slope, fitted[1].slope
        squares = yy - 2 * (one * ya + other * yb - one * other * ab) + one**2 * aa + other**2 * bb
        noise = max(_LEAST_NOISE**2, squares / (len(rows) - 4))
        weights = [noise / prior.error**2 for prior in priors]
        a, b = aa + weights[0], bb + weights[1]
        u, v = ya + weights[0] * priors[0].slope, yb + weights[1] * priors[1].slope
        determinant = a * b - ab**2
        fitted = (
            Response(max(0.0, (u * b - v * ab) / determinant), math.sqrt(noise * b / determinant)),
            Response(max(0.0, (v * a - u * ab) / determinant), math.sqrt(noise * a / determinant)),
        )
    return fitted
