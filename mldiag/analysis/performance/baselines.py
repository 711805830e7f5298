"""Finds the runs to compare a run with, and checks it against them."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mldiag.analysis.performance.checks import MarginCheck, checks_of
from mldiag.analysis.performance.comparison import Comparison, compare_figures, without_baseline
from mldiag.analysis.performance.configs import experiment_settings
from mldiag.analysis.performance.figures import Figures, task_run_of
from mldiag.logs import LogMetrics
from mldiag.logs.current import with_last_values
from mldiag.model.config_sources import most_alike
from mldiag.model.margins import LAST_GOOD, PINNED, Margins, baseline_word
from mldiag.settings import Settings
from mldiag.store.catalog import Store, read_run
from mldiag.store.lineage import Lineage
from mldiag.store.run import Run

_GOOD_RUNS_TRIED = 5
_WHY_NO_BASELINE = {
    LAST_GOOD: "no earlier run of {} has succeeded",
    PINNED: "no run of {} is pinned; pin one with `mldiag baseline pin RUN`",
}
_NO_COUNTERPART = "no child run of {} with the same config has succeeded"


@dataclass(frozen=True)
class CheckedComparison:
    """A comparison with one baseline, and the result of checking it against each margin."""

    baseline: str  # "last-good", "pinned", or the run as it was named
    comparison: Comparison
    checks: list[MarginCheck]

    @property
    def passed(self) -> bool:
        return all(check.state != "failed" for check in self.checks)

    @property
    def unjudged(self) -> list[str]:
        """What a gate could not check, and why."""
        if self.comparison.base is None:
            return [f"nothing was judged: {self.comparison.summary}"] * self.passed
        return [f"{c.name} was not judged: {c.text}" for c in self.checks if c.state == "not_judged"]

    def as_json(self) -> dict[str, Any]:
        checks = [dataclasses.asdict(check) for check in self.checks]
        own = {"baseline": self.baseline, "passed": self.passed, "checks": checks}
        return self.comparison.as_json() | own


class Baselines:
    """Finds one run's baselines. ``find`` opens a run by name. Raises StoreError and NotFoundError."""

    def __init__(self, run: Run, settings: Settings, find: Callable[[str], Run] | None = None) -> None:
        self.run, self._settings, self._find = run, settings, find or Store(settings.store).run
        self._children = functools.cache(_children_of)
        self._log_metrics = LogMetrics(settings.home_store)
        self._judged: set[str] = set()  # the metrics that margins have named
        self._given = functools.cache(lambda run: experiment_settings(run.info()))

    @functools.cached_property
    def task_run(self) -> Run:
        return task_run_of(self.run)

    @functools.cached_property
    def lineage(self) -> Lineage:
        return Lineage.of(self.task_run, self._settings.store, self._settings.allowed_stores)

    def judge(self, baseline: str | Run, margins: Margins | None = None) -> CheckedComparison:
        """Compare the run with a baseline. Each child run is checked against its counterpart there."""
        word = baseline_word(baseline) if isinstance(baseline, str) else baseline.id
        margins = margins or Margins()
        self._judged.update(margin.name for margin in margins.worse)
        base = self._named(word, margins) if isinstance(baseline, str) else self._figures_of(baseline)
        why = _WHY_NO_BASELINE[word].format(self.task_run.name) if base is None else ""
        needs_counterpart = base and self.run.parent and not base.run.parent
        if base and needs_counterpart and (word in _WHY_NO_BASELINE or self._children(base.run)):
            why, base = _NO_COUNTERPART.format(base.run.id), self._counterpart_in(self.run, base.run)
        comparison = compare_figures(base, self.figures) if base else without_baseline(self.figures, why)
        problems = [*(base.run.problems if base else ()), *self.run.problems]
        comparison = dataclasses.replace(comparison, notes=[*comparison.notes, *dict.fromkeys(problems)])
        if margins and self._children(self.run):
            return CheckedComparison(word, comparison, self._checks_with_children(comparison, base, margins))
        return CheckedComparison(word, comparison, checks_of(comparison, margins))

    def compare_speed(self) -> tuple[Comparison, Run] | None:
        """Compare a task's run with its last good run, if it has one, without reading their traces."""
        base = self._last_good(Margins())
        return (compare_figures(base, self.figures, with_traces=False), base.run) if base else None

    def gate(
        self, baseline: str | None, margins: Margins, rejects_as: str | None
    ) -> Sequence[CheckedComparison]:
        """Check the run, by default against the last good run and the pinned one, to catch slow drift.

        With ``rejects_as``, the gate's name, a run that fails is recorded as no longer good.
        """
        if self.lineage.is_pinned(self.run):  # pinning it has accepted its result
            baseline = PINNED
        judgements = [self.judge(baseline or LAST_GOOD, margins)]
        pinned, first = None if baseline else self.lineage.pinned(), judgements[0].comparison.base
        if pinned and pinned.id != (first and first.id):
            judgements = [*judgements[: bool(first)], self.judge(PINNED, margins)]
        if self.run.state not in ("succeeded", "running"):
            judgements[0].checks.insert(0, MarginCheck("the run", "failed", f"has ended as {self.run.state}"))
        if rejects_as:
            self.lineage.note_gate(self.run, rejects_as, all(each.passed for each in judgements))
        return judgements

    @functools.cached_property
    def figures(self) -> Figures:
        return self._figures_of(self.run)

    def _figures_of(self, run: Run) -> Figures:
        return Figures(
            with_last_values(run, self._log_metrics), None, self._settings.peak_tflops, self._judged
        )

    def _counterpart_in(self, child: Run, base: Run) -> Figures | None:
        found = _counterpart(child, self._children(self.task_run), self._children(base), self._given)
        return self._figures_of(found) if found else None

    def _checks_with_children(
        self, own: Comparison, base: Figures | None, margins: Margins
    ) -> list[MarginCheck]:
        """Check a run and its child runs. Each metric is checked in the runs that record it."""
        children = [child for child in self._children(self.run) if child.state == "succeeded"]
        recorded = {name for child in children for name in (*child.last_metrics, *child.aliases)}
        own_metrics = self.figures.final_metrics
        worse = tuple(m for m in margins.worse if m.name in own_metrics or m.name not in recorded)
        # A sweep with more trials takes longer, and is no slower for that.
        is_as_large = base is not None and len(self._children(base.run)) == len(self._children(self.run))
        checks = checks_of(own, Margins(margins.slower if is_as_large else None, margins.more_memory, worse))
        for child in children:
            figures, base_child = self._figures_of(child), base and self._counterpart_in(child, base.run)
            worse = tuple(each for each in margins.worse if each.name in figures.final_metrics)
            comparison = compare_figures(base_child, figures) if base_child else without_baseline(figures, "")
            found = checks_of(comparison, Margins(margins.slower, None, worse))
            checks += [dataclasses.replace(check, name=f"{check.name} of {child.name}") for check in found]
            if base and not (base_child or found):
                checks.append(MarginCheck(child.name, "not_judged", _NO_COUNTERPART.format(base.run.id)))
        return checks

    def _named(self, word: str, margins: Margins) -> Figures | None:
        if word == LAST_GOOD:
            return self._last_good(margins)
        run = self.lineage.pinned() if word == PINNED else self._find(word)
        return self._figures_of(run) if run else None

    def _last_good(self, margins: Margins) -> Figures | None:
        """Skip runs that had nothing to train or diverged, against which nothing could be checked."""
        newest = None
        for run in itertools.islice(self.lineage.good_runs_before(self.task_run), _GOOD_RUNS_TRIED):
            figures = self._figures_of(run)
            is_finite = all(math.isfinite(figures.final_metrics.get(m.name, 0.0)) for m in margins.worse)
            if self.run.parent:
                has_trained = self._counterpart_in(self.run, run) is not None
            else:
                has_trained = figures.has_enough_steps or not self.figures.has_enough_steps
            if is_finite and has_trained:
                return figures
            newest = newest or figures
        return newest


def _children_of(run: Run) -> list[Run]:
    """Return a run's child runs, in the order in which they began."""
    files = run.source.files
    return list(filter(None, files.each(lambda child: read_run(files, child), run.children)))


def _counterpart(
    child: Run, siblings: Sequence[Run], candidates: Sequence[Run], given: Callable[[Run], object]
) -> Run | None:
    """Return the successful candidate with the child's given config.

    Among several, its name decides, then its detected config, and then its position.
    """
    alike, peers = ([run for run in runs if given(run) == given(child)] for runs in (candidates, siblings))
    if named := [run for run in alike if run.recorded_name == child.recorded_name]:
        alike, peers = named, [run for run in peers if run.recorded_name == child.recorded_name]
    if len(closest := _closest(child, alike)) < len(alike):
        alike, peers = closest, _closest(child, peers)
    if len(alike) == len(peers):
        alike = [run for run, peer in zip(alike, peers, strict=True) if peer.id == child.id]
    return next((run for run in reversed(alike) if run.state == "succeeded"), None)


def _closest(child: Run, runs: Sequence[Run]) -> list[Run]:
    return [runs[at] for at in most_alike(child.config, [run.config for run in runs])]
