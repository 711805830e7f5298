"""Checks a comparison against a gate's margins."""

from __future__ import annotations

import difflib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from mldiag.analysis.performance.comparison import ComparedRun, Comparison
from mldiag.model.margins import Margins, MetricMargin
from mldiag.model.number_text import describe_digits
from mldiag.model.quantities import describe_bytes, describe_rise

_WIDEST_PASS = 1.2  # times the ratio; a wider interval is too uncertain to pass
_NOISE_IN_MARGINS = 2.5  # how far the interval may reach below the ratio
_ONE_SIDED = 2 / 3  # of a 95% interval, for a 90% bound


@dataclass(frozen=True)
class MarginCheck:
    """The result of checking one figure, such as step time or a metric, against its margin."""

    name: str
    state: Literal["passed", "failed", "not_judged"]
    text: str


def checks_of(comparison: Comparison, margins: Margins) -> list[MarginCheck]:
    base = comparison.base
    if base is None:  # a metric that is missing or has diverged needs no baseline to fail
        return [check for margin in margins.worse if (check := _metric(comparison, margin)).state == "failed"]
    speed = [] if margins.slower is None else [_speed(comparison, base, margins.slower)]
    memory = [] if margins.more_memory is None else _memory(base, comparison.run, margins.more_memory)
    return [*speed, *memory, *(_metric(comparison, margin) for margin in margins.worse)]


def _result(name: str, is_within: bool, text: str) -> MarginCheck:
    return MarginCheck(name, "passed" if is_within else "failed", text)


def _speed(comparison: Comparison, base: ComparedRun, margin: float) -> MarginCheck:
    name, ratio, interval = "step time", comparison.step_time_ratio, comparison.interval
    if comparison.duration_ratio:
        name, ratio, interval = "duration", comparison.duration_ratio, comparison.duration_interval
    elif comparison.verdict == "too_little_data":
        ratio = None
    if ratio is None or interval is None:
        return MarginCheck(name, "not_judged", "there is too little data")
    (low, high), before, after = interval, base.examples_per_step, comparison.run.examples_per_step
    if name == "step time" and before and after and not math.isclose(before, after, rel_tol=1e-3):
        name, (ratio, low, high) = "time per example", (each * before / after for each in (ratio, low, high))
    elif name == "step time" and comparison.step_sizes and not (before and after):
        why = f"a step is not the same work ({'; '.join(comparison.step_sizes[:3])})"
        fix = "put examples_per_step in both configs to judge the time per example"
        return MarginCheck(name, "not_judged", f"{why}; {fix}")
    rise, least, most = (describe_rise(each - 1) for each in (ratio, low, high))
    text = f"{rise} ({least} to {most}), where {100 * margin:g}% is allowed"
    # Noise alone must not fail a pipeline, so the whole interval has to be above no change. Where the
    # machine's share is measured and the margin allows for most of the noise, 90% confidence is enough.
    allows_for_noise = comparison.is_machine_measured and ratio / low < (1 + margin) ** _NOISE_IN_MARGINS
    if ratio > 1 + margin and allows_for_noise and ratio * (low / ratio) ** _ONE_SIDED > 1:
        return _result(name, False, text if low > 1 else f"{text}; despite the noise, a rise is 90% certain")
    is_unclear = low <= 1 if ratio > 1 + margin else high > max(1 + 2 * margin, _WIDEST_PASS * ratio)
    if comparison.machine and (is_unclear or (comparison.verdict == "inconclusive" and high > 1 + margin)):
        why = f"the machine makes it inconclusive: {comparison.machine}"
        return MarginCheck(name, "not_judged", f"{text}, but {why}")
    if is_unclear:
        return MarginCheck(name, "not_judged", f"{text}, but the noise is too great to tell")
    return _result(name, ratio <= 1 + margin, text)


def _memory(base: ComparedRun, run: ComparedRun, margin: float) -> Iterator[MarginCheck]:
    kinds = [kind for kind in run.peak_memory if base.peak_memory.get(kind)]
    for kind in kinds:
        before, after = base.peak_memory[kind], run.peak_memory[kind]
        text = f"{describe_bytes(before)} → {describe_bytes(after)} ({describe_rise(after / before - 1)})"
        is_within = after <= before * (1 + margin)
        yield _result(f"{kind} memory", is_within, f"{text}, where {100 * margin:g}% is allowed")
    if not kinds:
        yield MarginCheck("memory", "not_judged", "one of the runs ended before its memory was sampled")


def _metric(comparison: Comparison, margin: MetricMargin) -> MarginCheck:
    name, known = margin.name, {each.name: each for each in comparison.metrics}
    before, after = (known[name].base, known[name].run) if name in known else (None, None)
    if after is None:
        recorded = [each.name for each in known.values() if each.run is not None]
        hint = "".join(f"; is it {n!r}?" for n in difflib.get_close_matches(name, recorded, n=1))
        return MarginCheck(name, "failed", f"the run has no such metric{hint}")
    if not math.isfinite(after):
        return MarginCheck(name, "failed", f"ended as {describe_digits(after, 6)}")
    if before is None or not math.isfinite(before):
        return MarginCheck(name, "not_judged", "the baseline has no value for it")
    allowed, worse_by = margin.amount * (abs(before) if margin.is_share else 1), after - before
    worse_by = worse_by if margin.may_rise else -worse_by
    is_within = worse_by <= allowed or math.isclose(worse_by, allowed)
    return _result(name, is_within, f"{before:.6g} → {after:.6g}, where {margin} is allowed")
