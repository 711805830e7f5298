"""Finds a run's baselines, and holds it against them."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from mldiag.analysis.performance.checks import Check, checks_of
from mldiag.analysis.performance.children import children_of, counterpart
from mldiag.analysis.performance.comparison import Comparison, compare_figures, without_baseline
from mldiag.analysis.performance.figures import Figures
from mldiag.model.margins import LAST_GOOD, PINNED, Margins, baseline_word
from mldiag.settings import Settings
from mldiag.store.catalog import Store, read_run
from mldiag.store.lineage import Lineage
from mldiag.store.run import Run

_GOOD_RUNS_TRIED = 5
_NONE = {
    LAST_GOOD: "no earlier run of {} has succeeded",
    PINNED: "no run of {} is pinned; `mldiag baseline pin RUN` does that",
}
_NO_LIKE = "no child run of {} with the same config has succeeded"


@dataclass(frozen=True)
class Judgement:
    baseline: str  # "last-good", "pinned", or the run as it was named
    comparison: Comparison
    checks: list[Check]

    @property
    def passed(self) -> bool:
        return all(check.state != "failed" for check in self.checks)

    @property
    def unjudged(self) -> list[str]:
        """For a gate: what it has let through unseen, and why."""
        if self.comparison.base is None:
            return [f"nothing was judged: {self.comparison.summary}"] * self.passed
        return [f"{c.name} was not judged: {c.text}" for c in self.checks if c.state == "not_judged"]

    def as_json(self) -> dict[str, Any]:
        checks = [dataclasses.asdict(check) for check in self.checks]
        return {
            **self.comparison.as_json(),
            "baseline": self.baseline,
            "passed": self.passed,
            "checks": checks,
        }


class Baselines:
    """Those of one run. ``find`` opens a run that is named. Methods raise StoreError and NotFoundError."""

    def __init__(self, run: Run, settings: Settings, find: Callable[[str], Run] | None = None) -> None:
        self.run, self._settings, self._find = run, settings, find or Store(settings.store).run
        self._children = functools.cache(children_of)

    @functools.cached_property
    def task_run(self) -> Run:
        """The run itself, or a child run's parent."""
        return (self.run.parent and read_run(self.run.source.files, self.run.parent)) or self.run

    @functools.cached_property
    def lineage(self) -> Lineage:
        return Lineage.of(self.task_run, self._settings.store, self._settings.allowed_stores)

    def judge(self, baseline: str | Run, margins: Margins | None = None) -> Judgement:
        """A run with child runs also gets their checks, each against its like in the baseline."""
        word = baseline_word(baseline) if isinstance(baseline, str) else baseline.id
        margins = margins or Margins()
        base = self._named(word, margins) if isinstance(baseline, str) else self._figures_of(baseline)
        why = _NONE[word].format(self.task_run.name) if base is None else ""
        if base and self.run.parent and not base.run.parent and (word in _NONE or self._children(base.run)):
            why, base = _NO_LIKE.format(base.run.id), self._like(self.run, base.run)
        comparison = compare_figures(base, self._figures) if base else without_baseline(self._figures, why)
        problems = [*(base.run.problems if base else ()), *self.run.problems]
        comparison = dataclasses.replace(comparison, notes=[*comparison.notes, *dict.fromkeys(problems)])
        if margins and self._children(self.run):
            return Judgement(word, comparison, self._checks_with_children(comparison, base, margins))
        return Judgement(word, comparison, checks_of(comparison, margins))

    def gate(self, baseline: str | None, margins: Margins, rejects_as: str | None) -> Sequence[Judgement]:
        """By default against the last good run and the pinned one, which catches a slow drift.

        With ``rejects_as``, the gate's name, a run that fails is no longer a good one.
        """
        if self.lineage.is_pinned(self.run):  # somebody has accepted it
            baseline = PINNED
        judgements = [self.judge(baseline or LAST_GOOD, margins)]
        pinned, first = None if baseline else self.lineage.pinned(), judgements[0].comparison.base
        if pinned and pinned.id != (first and first.id):
            judgements = [*judgements[: bool(first)], self.judge(PINNED, margins)]
        if self.run.state not in ("succeeded", "running"):
            judgements[0].checks.insert(0, Check("the run", "failed", f"has ended as {self.run.state}"))
        if rejects_as:
            self.lineage.note_gate(self.run, rejects_as, all(each.passed for each in judgements))
        return judgements

    @functools.cached_property
    def _figures(self) -> Figures:
        return self._figures_of(self.run)

    def _figures_of(self, run: Run) -> Figures:
        return Figures(run, None, self._settings.peak_tflops)

    def _like(self, child: Run, base: Run) -> Figures | None:
        found = counterpart(child, self._children(self.task_run), self._children(base))
        return self._figures_of(found) if found else None

    def _checks_with_children(self, own: Comparison, base: Figures | None, margins: Margins) -> list[Check]:
        """A metric is held to its margin in the runs that record it."""
        children = [child for child in self._children(self.run) if child.state == "succeeded"]
        recorded = {name for child in children for name in child.last_metrics}
        worse = tuple(
            m for m in margins.worse if m.name in self._figures.final_metrics or m.name not in recorded
        )
        # A sweep with more trials takes longer, and is no slower for that.
        is_as_large = base is not None and len(self._children(base.run)) == len(self._children(self.run))
        checks = checks_of(own, Margins(margins.slower if is_as_large else None, margins.more_memory, worse))
        for child in children:
            figures, like = self._figures_of(child), base and self._like(child, base.run)
            worse = tuple(each for each in margins.worse if each.name in figures.final_metrics)
            comparison = compare_figures(like, figures) if like else without_baseline(figures, "")
            found = checks_of(comparison, Margins(margins.slower, None, worse))
            checks += [dataclasses.replace(check, name=f"{check.name} of {child.name}") for check in found]
            if base and not (like or found):
                checks.append(Check(child.name, "not_judged", _NO_LIKE.format(base.run.id)))
        return checks

    def _named(self, word: str, margins: Margins) -> Figures | None:
        if word == LAST_GOOD:
            return self._last_good(margins)
        run = self.lineage.pinned() if word == PINNED else self._find(word)
        return self._figures_of(run) if run else None

    def _last_good(self, margins: Margins) -> Figures | None:
        """A night that had nothing to train, or that diverged, must not let the next one through unjudged."""
        newest = None
        for run in itertools.islice(self.lineage.good_runs_before(self.task_run), _GOOD_RUNS_TRIED):
            figures = self._figures_of(run)
            is_finite = all(math.isfinite(figures.final_metrics.get(m.name, 0.0)) for m in margins.worse)
            if self.run.parent:
                has_trained = self._like(self.run, run) is not None
            else:
                has_trained = figures.tells_speed or not self._figures.tells_speed
            if is_finite and has_trained:
                return figures
            newest = newest or figures
        return newest
