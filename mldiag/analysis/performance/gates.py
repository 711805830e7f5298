"""Runs a regression gate, for both Airflow and KFP."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from mldiag.analysis.performance.baselines import Baselines, CheckedComparison
from mldiag.analysis.performance.report import comparison_lines, title_of
from mldiag.analysis.performance.sections import printable
from mldiag.model.identity import Task
from mldiag.model.links import comparison_link
from mldiag.model.margins import Margins
from mldiag.settings import Settings
from mldiag.store.run import Run

_FAILURES_SHOWN = 3


@dataclass(frozen=True)
class GateResult:
    """A gate's outcome for every instance of a task, against every baseline."""

    judgements: Sequence[CheckedComparison]  # those that failed come first
    console_url: str | None

    @property
    def passed(self) -> bool:
        return all(each.passed for each in self.judgements)

    @property
    def judged_nothing(self) -> bool:
        return all(check.state == "not_judged" for each in self.judgements for check in each.checks)

    @property
    def warnings(self) -> list[str]:
        """What the gate could not check, and why."""
        return list(dict.fromkeys(printable(text) for each in self.judgements for text in each.unjudged))

    @property
    def headline(self) -> str:
        if self.passed:
            unjudged = [c.name for each in self.judgements for c in each.checks if c.state == "not_judged"]
            but = f", without judging {', '.join(dict.fromkeys(unjudged))}" if unjudged else ""
            but += ", so it judged nothing" * bool(but and self.judged_nothing)
            return printable(f"the gate passed{but}: {self.judgements[0].comparison.summary}")
        failed = [each for each in self.judgements if not each.passed][:_FAILURES_SHOWN]
        return printable(f"regression: {' '.join(map(_describe_failure, failed))}")

    def link(self, checked: CheckedComparison) -> str:
        base = checked.comparison.base
        return comparison_link(self.console_url, checked.comparison.run.id, base.id if base else None)

    def lines(self) -> Iterator[str]:
        for checked in self.judgements:
            yield from (self.link(checked), *comparison_lines(checked), "")

    def as_json(self) -> dict[str, Any]:
        comparisons = [{**each.as_json(), "url": self.link(each)} for each in self.judgements]
        head = {"passed": self.passed, "summary": self.headline, "warnings": self.warnings}
        return {**head, "comparisons": comparisons}


def run_gate(
    runs: Sequence[Run], settings: Settings, margins: Margins, baseline: str | None, rejects_as: str | None
) -> GateResult:
    """Check the instances of one task against their baselines. Raises StoreError and NotFoundError."""
    found = [each for run in runs for each in Baselines(run, settings).gate(baseline, margins, rejects_as)]
    return GateResult(sorted(found, key=lambda each: each.passed), settings.console_url)


def instances_for(gate: Task, runs: Sequence[Run]) -> Sequence[Run]:
    """Choose the runs to check. In a mapped group or loop, a gate checks only its own index's run."""
    if gate.iteration:
        runs = [run for run in runs if run.task and run.task.iteration == gate.iteration] or runs
    own = [run for run in runs if gate.index is not None and run.task and run.task.index == gate.index]
    return own or [run for run in runs if run.state != "running"] or runs


def _describe_failure(checked: CheckedComparison) -> str:
    failed = "; ".join(f"{check.name} {check.text}" for check in checked.checks if check.state == "failed")
    new = "".join(f" New finding: {each.text}" for each in checked.comparison.new_findings[:1])
    return f"{title_of(checked)}: {failed}. In short: {checked.comparison.summary}.{new}"
