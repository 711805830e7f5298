"""Removes the effect of a busy machine from two runs' times, and estimates the error of doing so.

Other processes delay a job, and its time on a CPU also depends on that CPU's current speed. How strongly it
responds to each depends on the job: Python loses more to a shared core than a large matrix product does, and
threads that spin while they wait for each other lose more than the delay. So each response starts from a
typical value, and is then fitted to how the step times followed the load within the two runs.
"""

from __future__ import annotations

import bisect
import itertools
import math
import operator
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from mldiag.analysis.performance.machine import MachineLoad, MachineRecord
from mldiag.analysis.performance.ratio import Points, mean_of
from mldiag.analysis.performance.steps import StepTable


class Response(NamedTuple):
    """The slope of a time's logarithm against a load factor's logarithm, with its standard error."""

    slope: float
    error: float


class LoadFactors(NamedTuple):
    """Logarithms of the factors by which the machine may have stretched a time."""

    delay: float
    shared_core: float
    clock: float
    parallelism: float  # how far its threads seem to overlap
    switching: float  # a process that shares its CPU also empties its caches


_TO_DELAY = Response(1.0, 0.02)
_TO_DELAY_OF_THREADS = Response(1.0, 0.06)
_TO_SHARED_CORE = Response(0.8, 0.35)
_TO_CLOCK = Response(1.0, 0.3)
_TO_SWITCHING = Response(0.15, 0.1)  # of a job whose time a shared core does not change
_TO_PARALLELISM = Response(-0.5, 0.3)  # part of the further CPU time is the cost of being held up
_HEAVY_DELAY = 0.3
_NO_RESPONSE = Response(0.0, 0.05)
_LITTLE_RESPONSE = Response(0.1, 0.1)
_EITHER = Response(0.5, 0.3)  # it may respond in full, or not at all
_UNKNOWN = Response(1.0, 1.0)
_NO_FIT = Response(1.0, math.inf)
_SEVERAL_THREADS = 1.2
_REFUTED = 2.5  # standard errors
_CLEAR_FIT = 0.15  # a slope with a greater error does not overrule the usual one
_DELAY_NOISE = 0.05  # of one sample, at most
_REAL_SPEED_CHANGE = 0.8  # of the fixed task's scatter; the rest is noise
_MIN_SIGNAL = 0.2  # of a cause's variance
_PACED, _MIN_SPEED_CHANGE, _MIN_ON_CPU = 0.06, 0.05, 0.25
_WAKING = 0.02  # a standard error
# The standard error that remains: its multiple of the scatter of the CPU's speed, and its greatest value.
# Threads that share their work wait for the slowest, and also depend on how far apart their CPUs are.
_UNMEASURED, _UNMEASURED_OF_THREADS = (0.5, 0.06), (1.3, 0.18)
_TOO_BRIEF = 0.18  # the standard error if a loop ended before the CPU's speed was sampled in it
_MAX_DELAY = 0.97
_MAX_BLOCKS, _MIN_BLOCKS = 30, 4


class LoadBlock(NamedTuple):
    """Consecutive points of one run, with the load during the ``samples`` that cover them."""

    points: Points
    conditions: MachineLoad
    samples: int = 1  # 0 if the loop was too short for a sample of its own

    @property
    def seconds(self) -> float:
        return sum(seconds for seconds, _ in self.points)

    @property
    def delay(self) -> float:
        """The share of its time lost to other processes. A busy device hides the host's delay."""
        found = self.conditions
        return max(0.0, min(found.delay, 1 - found.running, 1 - found.device_busy, _MAX_DELAY))

    @property
    def on_cpu(self) -> float:
        """The share of its own time that depends on the CPU's speed."""
        return max(0.0, min(self.conditions.running / (1 - self.delay), 1 - self.conditions.device_busy))


class CorrectedTimes(NamedTuple):
    """Both runs' step times with the machine's share removed."""

    base: Points
    run: Points
    error: float  # the standard error that this adds to the logarithm of their ratio
    is_measured: bool = False  # whether the samples showed how the job responds


def blocks_of(steps: StepTable, rows: Sequence[int], machine: MachineRecord) -> list[LoadBlock]:
    """Group the points at ``rows``, which must not be empty, into blocks in the same order."""
    began, ended = steps.ends[rows[0]] - steps.seconds[rows[0]], steps.ends[rows[-1]]
    if sum(steps.seconds[row] for row in rows) > 1.5 * (ended - began):
        return []  # the script records times that are not those of this clock

    def sample_at(at: float) -> int:
        return bisect.bisect_left(machine.times, at)

    # The samples at the loop's two ends also cover the job's start-up and exit, so use their neighbours.
    first = sample_at(steps.ends[0] - steps.seconds[0])
    last = bisect.bisect_right(machine.times, steps.ends[-1]) - 1
    if first >= last:
        points = [(steps.seconds[row], steps.counts[row]) for row in rows]
        return [LoadBlock(points, machine.between(began, ended), samples=0)]

    def inside(at: float) -> float:
        return min(max(at, machine.times[first] + 1e-4), machine.times[last])

    delay = min(_MAX_DELAY, machine.between(inside(began), inside(ended)).delay)
    size = max(round(1 / (1 - delay)), (sample_at(ended) - sample_at(began)) // _MAX_BLOCKS)
    left_out, blocks = sorted(steps.pauses.difference(rows)), []
    for _, group in itertools.groupby(rows, lambda row: sample_at(steps.ends[row]) // size):
        own = list(group)
        start, end = steps.ends[own[0]] - steps.seconds[own[0]], steps.ends[own[-1]]
        pauses = left_out[bisect.bisect_left(left_out, own[0]) : bisect.bisect_left(left_out, own[-1])]
        paused = sum(steps.own[row] - steps.usual * steps.counts[row] for row in pauses)
        found = _without_pauses(machine.between(inside(start), inside(end)), paused / (end - start or 1.0))
        points = [(steps.seconds[row], steps.counts[row]) for row in own]
        blocks.append(LoadBlock(points, found, max(size, sample_at(end) - sample_at(start))))
    return blocks


def _without_pauses(found: MachineLoad, paused: float) -> MachineLoad:
    """Assign the delay first to long steps that were left out, as it most likely caused them."""
    if not 0 < paused < 1:
        return found
    delayed = min(found.delay, paused)
    running = max(0.0, found.running - (paused - delayed))
    return found._replace(delay=(found.delay - delayed) / (1 - paused), running=running / (1 - paused))


def mean_conditions(blocks: Sequence[LoadBlock]) -> MachineLoad:
    return MachineLoad(*_weighted([each.conditions for each in blocks], [each.seconds for each in blocks]))


def own_times(
    base: Sequence[LoadBlock], run: Sequence[LoadBlock], is_device_unseen: bool = False
) -> CorrectedTimes:
    """Return both runs' points as they would be without any delay, on the faster run's CPU.

    ``is_device_unseen`` says that the job has an accelerator, and that it is not known how busy that was.
    """
    pair, loads = (base, run), _load_factors(base, run)
    if is_device_unseen:
        return _corrected(pair, loads, (_EITHER, _EITHER, _EITHER))
    on_cpu = statistics.fmean(block.on_cpu for block in (*base, *run))
    if not (base[0].samples and run[0].samples):
        own = _corrected(pair, loads, (_EITHER, _EITHER, _EITHER))
        return own._replace(error=math.hypot(own.error, _TOO_BRIEF * on_cpu))
    several = max(mean_conditions(blocks).busy_threads for blocks in pair) > _SEVERAL_THREADS
    usual = _TO_DELAY_OF_THREADS if several else _TO_DELAY
    is_paced = any(map(_is_paced, pair))
    to_core, to_clock = (_NO_RESPONSE, _NO_RESPONSE) if is_paced else (_TO_SHARED_CORE, _TO_CLOCK)
    blocks, times, delays, cores = _deviations(pair, loads)
    without_core = [y - to_core.slope / 2 * x for x, y in zip(cores, times, strict=True)]
    fitted = _fit_delay(blocks, delays, without_core)
    is_refuted = abs(fitted.slope - usual.slope) > _REFUTED * math.hypot(fitted.error, usual.error)
    to_delay = _combined(_UNKNOWN if is_refuted and fitted.error < _CLEAR_FIT else usual, fitted)
    rest = [y - to_delay.slope * x for x, y in zip(delays, times, strict=True)]
    to_core = _combined(to_core, _fit_core(cores, rest))
    own = _corrected(pair, loads, (to_delay, to_core, to_clock))
    # A busy CPU wakes a sleeping job sooner than an idle one does.
    busier = abs(mean_conditions(base).others_cpus - mean_conditions(run).others_cpus)
    own = own._replace(error=math.hypot(own.error, _WAKING * min(1.0, busier)))
    unmeasured = _unmeasured([*base, *run], several) * on_cpu
    found = [own if is_paced else own._replace(error=math.hypot(own.error, unmeasured))]
    if is_paced and abs(fitted.slope - _LITTLE_RESPONSE.slope) < _REFUTED * fitted.error:
        # Its steps end by a clock, which may be the wall's or the CPU's. The smaller change is the likelier.
        found.append(_corrected(pair, loads, (_LITTLE_RESPONSE, to_core, to_clock)))
    own = min(found, key=lambda own: abs(math.log((mean_of(own.run) or 1.0) / (mean_of(own.base) or 1.0))))
    return own._replace(is_measured=True)


def _unmeasured(blocks: Sequence[LoadBlock], has_several_threads: bool) -> float:
    """Return the error from competition for caches and memory, which no sample shows."""
    unsteady = statistics.pstdev(math.log(block.conditions.python_task or 1.0) for block in blocks)
    multiple, most = _UNMEASURED_OF_THREADS if has_several_threads else _UNMEASURED
    return min(most, multiple * unsteady)


def one_sided(blocks: Sequence[LoadBlock]) -> tuple[Points, float]:
    """Correct one run's points, with an error, when the load during the other run is unknown."""
    stretch = -math.log1p(-LoadBlock([], mean_conditions(blocks)).delay)
    factor = math.exp(-_EITHER.slope * stretch)
    points = [(seconds * factor, count) for block in blocks for seconds, count in block.points]
    return points, _EITHER.error * stretch


def _load_factors(*pair: Sequence[LoadBlock]) -> list[list[LoadFactors]]:
    clocks = [statistics.median(block.conditions.hash_task for block in blocks) or 1.0 for blocks in pair]
    means = list(map(mean_conditions, pair))
    unshared = min(mean.python_task / clock for mean, clock in zip(means, clocks, strict=True)) or 1.0
    # Threads that take turns look as if they ran side by side once all of them wait for a CPU. So the greater
    # the delay, the more both runs are given the overlap that the calmer one has shown.
    calmest = _parallelism(min(means, key=lambda mean: mean.delay))
    hidden = min(1.0, max(mean.delay for mean in means) / _HEAVY_DELAY)

    def of(block: LoadBlock, clock: float) -> LoadFactors:
        shared = math.log(block.conditions.python_task / clock / unshared or 1.0)
        overlap = hidden * (_parallelism(block.conditions) - calmest)
        factors = (shared, math.log(clock / min(clocks)), overlap, block.delay)
        return LoadFactors(-math.log1p(-block.delay), *(block.on_cpu * each for each in factors))

    return [[of(block, clock) for block in blocks] for blocks, clock in zip(pair, clocks, strict=True)]


def _parallelism(found: MachineLoad) -> float:
    return math.log(max(1.0, found.cpus / found.running)) if found.running else 0.0


def _is_paced(blocks: Sequence[LoadBlock]) -> bool:
    """Whether the job uses the CPU, yet its step time stays constant while the CPU's speed varies."""
    if len(blocks) < _MIN_BLOCKS or statistics.median(block.on_cpu for block in blocks) < _MIN_ON_CPU:
        return False
    change = statistics.stdev(math.log(block.conditions.python_task or 1.0) for block in blocks)
    times = [seconds / count for block in blocks for seconds, count in block.points]
    usual = statistics.median(times)
    scatter = statistics.median(abs(each - usual) for each in times)
    return change > _MIN_SPEED_CHANGE and scatter < _PACED * change * usual


def _deviations(
    pair: Sequence[Sequence[LoadBlock]], loads: Sequence[Sequence[LoadFactors]]
) -> tuple[list[LoadBlock], list[float], list[float], list[float]]:
    """The blocks, and how far each one's step time, delay and shared core lie from their run's means."""
    found, times, delays, cores = list[LoadBlock](), list[float](), list[float](), list[float]()
    for blocks, own in zip(pair, loads, strict=True):
        kept = [(block, each) for block, each in zip(blocks, own, strict=True) if block.seconds > 0]
        if len(kept) >= _MIN_BLOCKS:
            found += [block for block, _ in kept]
            rows = [(math.log(mean_of(b.points) or 1.0), each.delay, each.shared_core) for b, each in kept]
            for centred, column in zip((times, delays, cores), zip(*rows, strict=True), strict=True):
                mean = statistics.fmean(column)
                centred += [value - mean for value in column]
    return found, times, delays, cores


def _least_squares(xs: Sequence[float], ys: Sequence[float]) -> Response:
    """The least-squares slope through the origin."""
    squares = sum(x * x for x in xs)
    slope = sum(map(operator.mul, xs, ys)) / squares
    left = sum((y - slope * x) ** 2 for x, y in zip(xs, ys, strict=True)) / max(1, len(xs) - 3)
    return Response(slope, math.sqrt(left / squares))


def _between(flattest: Response, steepest: float) -> Response:
    """Return the middle of a fitted slope, which noise in the samples flattens, and its upper bound."""
    error = math.hypot(flattest.error, (steepest - flattest.slope) / 2, 0.01)
    return Response((flattest.slope + steepest) / 2, error)


def _fit_delay(blocks: Sequence[LoadBlock], delays: Sequence[float], times: Sequence[float]) -> Response:
    squares, noise = sum(x * x for x in delays), sum(_noise_of_delay(b) ** 2 / b.samples for b in blocks)
    if not squares or (signal := 1 - noise / squares) < _MIN_SIGNAL:
        return _NO_FIT
    line = _least_squares(delays, times)
    return _between(Response(line.slope, line.error / signal), line.slope / signal)


def _fit_core(cores: Sequence[float], times: Sequence[float]) -> Response:
    """Fit the response to a shared core, bounded by how much the step times varied at all."""
    if not cores or (change := statistics.pstdev(cores)) < _MIN_SPEED_CHANGE:
        return _NO_FIT
    return _between(_least_squares(cores, times), statistics.pstdev(times) / (_REAL_SPEED_CHANGE * change))


def _noise_of_delay(block: LoadBlock) -> float:
    """Return a delay sample's error. Steal is counted per CPU in whole ticks, so it is less exact."""
    return math.hypot(_DELAY_NOISE, block.conditions.steal / 2) / math.sqrt(1 - block.delay)


def _combined(prior: Response, fitted: Response) -> Response:
    weights = [1 / each.error**2 for each in (prior, fitted)]
    slope = (weights[0] * prior.slope + weights[1] * fitted.slope) / sum(weights)
    return Response(max(0.0, slope), 1 / math.sqrt(sum(weights)))


def _corrected(
    pair: Sequence[Sequence[LoadBlock]], loads: Sequence[Sequence[LoadFactors]], responses: Sequence[Response]
) -> CorrectedTimes:
    held = min(1.0, responses[0].slope)  # neither matters to a job that the delay does not hold up
    # Work that a shared core hardly slows, such as a large matrix product, depends on its caches instead.
    cached = 0.0 if responses[2] == _NO_RESPONSE else max(0.0, 1 - responses[1].slope)
    switching = _TO_SWITCHING._replace(slope=cached * _TO_SWITCHING.slope)
    responses = (*responses, *(Response(held * a, held * b) for a, b in (_TO_PARALLELISM, switching)))
    slopes, points, means = [each.slope for each in responses], [], []
    for blocks, own in zip(pair, loads, strict=True):
        factors = [math.exp(-sum(map(operator.mul, slopes, each))) for each in own]
        scaled = list(zip(blocks, factors, strict=True))
        points.append([(took * factor, count) for block, factor in scaled for took, count in block.points])
        means.append(_weighted(own, [block.seconds * factor for block, factor in scaled]))
    errors = (each.error * (after - before) for each, before, after in zip(responses, *means, strict=True))
    return CorrectedTimes(points[0], points[1], math.hypot(*errors))


def _weighted(rows: Sequence[Sequence[float]], weights: Sequence[float]) -> list[float]:
    """Return each column's weighted mean."""
    weights = weights if any(weights) else [1.0] * len(rows)
    return [sum(map(operator.mul, column, weights)) / sum(weights) for column in zip(*rows, strict=True)]
