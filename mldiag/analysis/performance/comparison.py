"""Compares two runs: their speed, the causes of a change, their metrics and their set-ups."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from mldiag.analysis.health.stragglers import straggler_among
from mldiag.analysis.performance import attribution, causes
from mldiag.analysis.performance.attribution import Difference, MeanStep, OperationDifference
from mldiag.analysis.performance.causes import SpeedCause
from mldiag.analysis.performance.changes import SetupChange, changes_between, summarize_changes
from mldiag.analysis.performance.figures import Figures
from mldiag.analysis.performance.finding_changes import only_in
from mldiag.analysis.performance.goodput import Goodput
from mldiag.analysis.performance.input_stalls import speed_with_stalls
from mldiag.analysis.performance.machine import MachineLoad
from mldiag.analysis.performance.rates import Rates
from mldiag.analysis.performance.ratio import BLOCKS, SpeedVerdict
from mldiag.analysis.performance.sampled_parts import sampled_parts
from mldiag.analysis.performance.speed import SpeedResult, duration_speed
from mldiag.analysis.performance.step_size import changes_of_size, is_change_of_size
from mldiag.analysis.performance.steps import StepTable
from mldiag.analysis.traces.stored import profile_summaries
from mldiag.model import names
from mldiag.model.captures import PROGRAMMATIC
from mldiag.model.config_sources import detected_settings
from mldiag.model.findings import Finding
from mldiag.model.quantities import describe_rise, describe_seconds
from mldiag.model.step_parts import MODEL_PARTS
from mldiag.model.trace_summary import TraceSummary
from mldiag.store.profiles import Profile
from mldiag.store.projects import code_folder, same_project

_SESSIONS_TRIED = 3
_NOTABLE_MACHINE = 0.03  # of a step
_NOTABLE_PAUSES = 0.05  # of a step


@dataclass(frozen=True)
class ComparedRun:
    """The figures of one of the two compared runs. Times are in seconds."""

    id: str
    name: str
    state: str
    started_at: float
    timing: str | None
    steps_compared: int
    examples_per_step: float | None
    rates: Rates
    peak_memory: dict[str, float]  # bytes
    goodput: Goodput
    profile: str | None = None  # the session that was compared
    machine: dict[str, float] | None = None  # the load on its machine, with the fields of ``MachineLoad``


@dataclass(frozen=True)
class Comparison:
    """The result of comparing a run with a baseline. Ratios are the run's time over the baseline's."""

    summary: str
    verdict: SpeedVerdict
    run: ComparedRun
    base: ComparedRun | None = None
    step_time_ratio: float | None = None  # without the machine's share
    interval: tuple[float, float] | None = None  # 95%
    duration_ratio: float | None = None  # likewise, where a run has too few steps
    duration_interval: tuple[float, float] | None = None
    measured_ratio: float | None = None  # whichever of the two ratios is given, with the machine's share
    machine: str | None = None  # what the machine did to the runs, if that matters
    is_machine_measured: bool = False  # whether its share is known from samples, and not only bounded
    comparable: bool = True
    step_sizes: list[str] = field(default_factory=list)  # settings by which a step is not the same work
    notes: list[str] = field(default_factory=list)  # why they are not comparable, and other limits
    causes: list[SpeedCause] = field(default_factory=list)
    step_parts: list[Difference] = field(default_factory=list)
    operations: list[OperationDifference] = field(default_factory=list)
    metrics: list[Difference] = field(default_factory=list)
    changes: list[SetupChange] = field(default_factory=list)
    new_findings: list[Finding] = field(default_factory=list)  # the run's, which the baseline clearly lacks
    fixed_findings: list[Finding] = field(default_factory=list)  # the baseline's, which the run clearly lacks

    def as_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


def without_baseline(run: Figures, why: str) -> Comparison:
    metrics = [Difference(name, None, value) for name, value in run.final_metrics.items()]
    side = _side(run, run.steps.steady(), None, None)
    return Comparison(f"no baseline: {why}", "no_baseline", side, comparable=False, metrics=metrics)


def compare_figures(base: Figures, run: Figures, with_traces: bool = True) -> Comparison:
    """Compare two runs. Without traces it lists no operations or findings, but has the same verdict."""
    pair, with_pauses = (base, run), _pauses_count(base.steps, run.steps)
    by_steps, rows = speed_with_stalls(base, run, [each.steps.steady(with_pauses) for each in pair])
    sessions, traces = _traces(base, run) if with_traces else ([None, None], [[], []])
    speed = by_steps if by_steps.ratio else duration_speed(base, run)
    ratio, duration = by_steps.ratio, None if by_steps.ratio else speed.ratio
    # Where only one run has steps, the other may have had nothing to train.
    verdict = by_steps.verdict if base.has_enough_steps or run.has_enough_steps else speed.verdict
    before, after = map(_side, pair, rows, sessions, speed.conditions)
    parts, operations, found, sampled = [], [], [], None
    if ratio:
        steps = list(map(_mean_step, pair, rows, traces))
        if verdict != "inconclusive":  # a share that is too unsure for a verdict would distort the parts too
            steps = list(map(_scaled, steps, speed.own))
        parts = attribution.step_parts(*steps)
        operations = attribution.operation_differences(steps[0], steps[1], parts)
        if not all(traces) and (sampled := sampled_parts(pair, rows, parts)):
            parts = sampled.parts
        if verdict in ("slower", "faster"):
            straggler = attribution.straggler(*steps) or _sampled_straggler(base, run, parts)
            found = causes.of_steps(parts, operations, straggler, all(traces), sampled)
    outside = [] if duration else causes.of_wall_time(before.goodput, after.goodput, found, speed.stretch)
    changes = [*_changes_of_size(base, run), *changes_between(base.info, run.info)]
    sizes = _step_sizes(base, run, changes)
    mismatches = list(_why_not_comparable(base, run, changes, sizes))
    # After samples have split the step, a profile has more to say only about the model's own work.
    needs_profiles = bool(ratio) and not all(traces)
    needs_profiles &= not sampled or any(cause.kind in MODEL_PARTS for cause in found)
    old, new = base.final_metrics, run.final_metrics
    comparison = Comparison(
        summary="",
        verdict=verdict,
        run=after,
        base=before,
        step_time_ratio=ratio.value if ratio else None,
        interval=(ratio.low, ratio.high) if ratio else None,
        duration_ratio=duration.value if duration else None,
        duration_interval=(duration.low, duration.high) if duration else None,
        measured_ratio=speed.measured,
        machine=speed.evidence,
        is_machine_measured=speed.is_machine_measured,
        comparable=not mismatches,
        step_sizes=sizes,
        notes=[*mismatches, *_machine_notes(speed), *_caveats(base, run, rows, needs_profiles)],
        causes=causes.in_order(found, outside, after.goodput.steps),
        step_parts=parts,
        operations=operations,
        metrics=[Difference(n, old.get(n), new.get(n)) for n in {**new, **old} if n != names.STEP_TIME],
        changes=changes,
        new_findings=only_in(run.measurements, base.measurements) if with_traces else [],
        fixed_findings=only_in(base.measurements, run.measurements) if with_traces else [],
    )
    return dataclasses.replace(comparison, summary=_summary(comparison))


def _pauses_count(base: StepTable, run: StepTable) -> bool:
    differ = abs(run.paused - base.paused) > _NOTABLE_PAUSES * base.usual
    return base.pauses_recur or run.pauses_recur or differ


def _side(
    figures: Figures, rows: Sequence[int], session: str | None, machine: MachineLoad | None
) -> ComparedRun:
    run, count = figures.run, sum(figures.steps.counts[row] for row in rows)
    speed = (figures.steps.timing, count, figures.work.examples_per_step, figures.rates(rows))
    memory = dict(sorted(figures.recorded.peak_memory.items()))  # of this attempt: another may have run out
    found = (memory, figures.goodput, session, machine._asdict() if machine else None)
    return ComparedRun(run.id, run.name, run.state, run.started_at, *speed, *found)


def _scaled(step: MeanStep, time: float) -> MeanStep:
    factor = time / step.time
    return MeanStep(time, step.compiling * factor, step.input_wait * factor, step.traces)


def _machine_notes(speed: SpeedResult) -> Iterator[str]:
    if speed.verdict == "inconclusive":
        yield f"The machine makes the comparison inconclusive: {speed.evidence}."
    elif speed.evidence:
        yield f"The machine's share is left out: {speed.evidence}."


def _mean_step(figures: Figures, rows: Sequence[int], traces: Sequence[TraceSummary]) -> MeanStep:
    steps, count = figures.steps, sum(figures.steps.counts[row] for row in rows)
    columns = (steps.seconds, steps.compiling, steps.waiting)
    time, compiling, waiting = (sum(column[row] for row in rows) / count for column in columns)
    return MeanStep(time, compiling + steps.first_runs(rows) / count, waiting, traces)


def _traces(base: Figures, run: Figures) -> tuple[list[str | None], list[list[TraceSummary]]]:
    """Load the two profile sessions whose steps are closest together, preferring later ones."""

    def sessions(figures: Figures) -> list[Profile]:
        stored = [each for each in figures.run.profiles if each.path and each.first_step is not None]
        return ([each for each in stored if each.attempt == figures.attempt.id] or stored)[-50:]

    def distance(pair: tuple[Profile, Profile]) -> tuple[object, ...]:
        one, other = (each.first_step or 0 for each in pair)
        return any(each.trigger == PROGRAMMATIC for each in pair), abs(one - other), -other

    pairs = sorted(((one, other) for one in sessions(base) for other in sessions(run)), key=distance)
    for pair in pairs[:_SESSIONS_TRIED]:
        traces = [
            [trace for trace in profile_summaries(figures.run, session) if trace.steps]
            for figures, session in zip((base, run), pair, strict=True)
        ]
        if all(traces):
            return [each.id for each in pair], traces
    return [None, None], [[], []]


def _sampled_straggler(base: Figures, run: Figures, parts: Sequence[Difference]) -> tuple[int, float] | None:
    """Name a new straggler from the agents' samples of waiting, for when traces are missing."""
    before, after = (
        straggler_among([pace for status in each.run.writers(each.attempt.id) for pace in status.paces])
        for each in (base, run)
    )
    return (after[0], sum(part.change for part in parts)) if after and not before else None


def _changes_of_size(base: Figures, run: Figures) -> Iterator[SetupChange]:
    sizes = {"hosts": (len(base.attempt.hosts), len(run.attempt.hosts)), "ranks": (base.ranks, run.ranks)}
    for name, (before, after) in sizes.items():
        if before and after and before != after:
            yield SetupChange("hardware", name, str(before), str(after))


def _step_sizes(base: Figures, run: Figures, changes: Sequence[SetupChange]) -> list[str]:
    commands = [each.info.environment.get("command") or () for each in (base, run)]
    # A key that only one config has was most likely not recorded for the other run.
    in_config = [c for c in changes if c.kind == "config" and is_change_of_size(c.name, c.base, c.run)]
    # The config also knows the default of a flag that only one command has.
    known = set.intersection(
        *(set(detected_settings(f.info.config, f.info.config_sources)) for f in (base, run))
    )
    known |= {change.name for change in in_config}
    return [
        *map(str, in_config),
        *(changes_of_size(commands[0], commands[1], known) if all(commands) else ()),
    ]


def _why_not_comparable(
    base: Figures, run: Figures, changes: Sequence[SetupChange], sizes: Sequence[str]
) -> Iterator[str]:
    places = [each.info.environment for each in (base, run)]
    if not (base.run.task or run.run.task or same_project(run.run.recorded_name, *places)):
        folders = (code_folder(each.get("command") or (), each.get("directory")) for each in places)
        yield "Not comparable: they are runs of different projects, in {} and {}.".format(*folders)
    tasks = [task and (task.of_pipeline, task.task) for task in (base.run.task, run.run.task)]
    if all(tasks) and tasks[0] != tasks[1]:
        yield f"Not comparable: {base.run.name} and {run.run.name} are different tasks."
    if hardware := [str(change) for change in changes if change.kind == "hardware"]:
        yield f"Not comparable: the hardware differs ({'; '.join(hardware)})."
    if sizes:
        yield f"Not comparable: a step is not the same work ({'; '.join(sizes[:3])})."
    timings = (base.steps.timing, run.steps.timing)
    if all(timings) and timings[0] != timings[1]:
        yield "Not comparable: the base's step time is {}, and the run's {}.".format(*map(_timed, timings))


def _timed(timing: str | None) -> str:
    return "recorded by the script" if timing == "recorded" else f"{timing}-timed"


def _caveats(
    base: Figures, run: Figures, rows: Sequence[Sequence[int]], needs_profiles: bool
) -> Iterator[str]:
    for role, figures, steady in zip(("base", "run"), (base, run), rows, strict=True):
        if figures.run.state != "succeeded":
            yield f"The {role} has not succeeded: its state is {figures.run.state}."
        if len(steady) < BLOCKS:
            yield f"The {role} has {len(steady)} steps outside warm-up and profiles, but needs {BLOCKS}."
    if base.run.id == run.run.id:
        yield "The run is compared with itself."
    if needs_profiles:
        yield 'Profile whole steps in both runs, as with profile="100-110", to see which operations changed.'


def _summary(comparison: Comparison) -> str:
    phrases = [_describe_speed(comparison)]
    if top := next((cause for cause in comparison.causes if cause.per == "step"), None):
        share = top.seconds / sum(part.change for part in comparison.step_parts)
        phrases = [f"{phrases[0]}, {'mostly' if share > 0.5 else 'most of all'} in {top.text}"]
    if outside := next((cause for cause in comparison.causes if cause.per == "run"), None):
        phrases.append(f"{describe_seconds(outside.seconds)} more in {outside.text}")
    phrases += ["not comparable"] if not comparison.comparable else []
    phrases += summarize_changes(comparison.changes, 3)
    own, measured = comparison.step_time_ratio or comparison.duration_ratio, comparison.measured_ratio
    is_machine_notable = own and measured and abs(measured / own - 1) > _NOTABLE_MACHINE
    if measured and is_machine_notable and comparison.verdict != "inconclusive":
        phrases.append(f"{measured - 1:+.0%} as measured, with the machine's share")
    return "; ".join(phrases)


def _describe_speed(comparison: Comparison) -> str:
    what = "duration" if comparison.duration_ratio else "step time"
    ratio, measured = comparison.step_time_ratio or comparison.duration_ratio, comparison.measured_ratio
    if ratio is None or measured is None or comparison.verdict == "too_little_data":
        duration = f"; duration {ratio - 1:+.0%}" if ratio and what == "duration" else ""
        return f"too little data to compare step time{duration}"
    if comparison.verdict == "inconclusive":
        return f"cannot judge the {what} ({measured - 1:+.0%} as measured) because of the machine"
    if comparison.verdict == "same":
        return f"same {what} ({describe_rise(ratio - 1)}{', within the noise' * (abs(ratio - 1) > 0.05)})"
    return f"{what} {ratio - 1:+.0%}"
