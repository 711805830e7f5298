"""Judges each trial's findings against what was planted, and all trials against the targets."""

from __future__ import annotations

import statistics
from dataclasses import dataclass
from typing import Any

from benchmarks.findings.trials import HEALTHY, Trial
from benchmarks.profiling import verdict

SHARE_TARGET = 10  # points


@dataclass(frozen=True)
class Outcome:
    """What mldiag said about a trial, and the seconds of a step as the script timed them."""

    trial: Trial
    findings: list[dict[str, Any]]
    step: float
    step_without: float | None = None

    @property
    def mistake(self) -> str | None:
        """What is wrong with the findings, if anything is."""
        trial = self.trial
        if trial.kind == HEALTHY:
            return "a finding" if self.findings else None
        if not self.findings:
            return "no finding"
        first = self.findings[0]
        if not self._has_the_kind:
            return "the kind"
        # A job of one process may call itself rank 0.
        if first["rank"] not in ((None, 0) if trial.rank is None else (trial.rank,)):
            return "the rank"
        where, file = first["where"] or {}, f"{trial.module.rpartition('.')[2]}.py"
        named = (where.get("function"), where.get("file", "").rpartition("/")[2])
        return "the function" if trial.expected_function and named != (trial.function, file) else None

    @property
    def shrinks_by(self) -> float | None:
        return None if self.step_without is None else 1 - self.step_without / self.step

    @property
    def share_error(self) -> float | None:
        """By how many points the stated share exceeds the measured one, if the planted kind came first."""
        if self.shrinks_by is None or not self._has_the_kind:
            return None
        return 100 * ((self.findings[0]["share"] or 0) - self.shrinks_by)

    @property
    def _has_the_kind(self) -> bool:
        kinds = [self.trial.kind] if self.trial.rank is None else [self.trial.kind, "straggler"]
        return bool(self.findings) and self.findings[0]["kind"] in kinds

    def line(self) -> str:
        trial, planted = self.trial, f"{1000 * self.step:.0f} ms"
        if self.step_without is not None:
            cause = _describe(trial.kind, self.shrinks_by, trial.expected_function, trial.rank)
            planted = f"{1000 * self.step_without:.0f} to {planted}, {cause}"
        found = [
            _describe(f["kind"], f.get("share"), (f.get("where") or {}).get("function"), f.get("rank"))
            for f in self.findings
        ]
        wrong = self.mistake or ("the share" if abs(self.share_error or 0) > SHARE_TARGET else None)
        judgement = f"WRONG ({wrong})" if wrong else "right"
        return f"{trial.name}: {planted}. Found {'; '.join(found) or 'nothing'}: {judgement}"


def _describe(kind: str, share: float | None, function: str | None, rank: int | None) -> str:
    words = [kind, share is not None and f"{share:.0%}", function and f"in {function}"]
    return " ".join(word for word in [*words, rank is not None and f"on rank {rank}"] if word)


def _right(outcomes: list[Outcome]) -> int:
    return sum(outcome.mistake is None for outcome in outcomes)


def _errors(outcomes: list[Outcome]) -> list[float]:
    return [abs(outcome.share_error) for outcome in outcomes if outcome.share_error is not None]


def _row(name: str, outcomes: list[Outcome]) -> str:
    cells = [name, f"{_right(outcomes)} of {len(outcomes)}", "", "", ""]
    if errors := _errors(outcomes):
        close = f"{sum(error <= SHARE_TARGET for error in errors)} of {len(errors)}"
        cells[2:] = close, f"{statistics.median(errors):.1f}", f"{max(errors):.1f}"
    return f"| {' | '.join(cells)} |"


def report(outcomes: list[Outcome]) -> bool:
    """Prints the table and the verdicts. Returns whether all targets are met."""
    planted = [outcome for outcome in outcomes if outcome.trial.kind != HEALTHY]
    healthy = [outcome for outcome in outcomes if outcome.trial.kind == HEALTHY]
    print(f"\n| Trials | Right | Share within {SHARE_TARGET} points | Median error | Largest error |")
    print("| --- | ---: | ---: | ---: | ---: |")
    for field in ("kind", "framework"):
        for name in sorted({getattr(outcome.trial, field) for outcome in planted}):
            print(_row(name, [outcome for outcome in planted if getattr(outcome.trial, field) == name]))
    print(_row("All planted", planted), _row("Healthy", healthy), sep="\n")
    targets = {}
    if planted:
        first = "the planted cause comes first, with its function and rank, in at least 9 of 10 trials"
        targets[first] = 10 * _right(planted) >= 9 * len(planted)
        shrinks = f"without the plant, the step shrinks by the stated share, within {SHARE_TARGET} points"
        targets[shrinks] = max(_errors(planted), default=100) <= SHARE_TARGET
    if healthy:
        targets["at most 1 of 20 healthy runs gets a finding"] = 20 * _right(healthy) >= 19 * len(healthy)
    verdicts = [verdict(met, target) for target, met in targets.items()]
    return all(verdicts)
