"""Reports how a job ended to the code that started it. It needs no working store."""

from __future__ import annotations

import collections
import dataclasses
import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mldiag.agent.ship.trace_shipper import spooled_summary
from mldiag.analysis.findings.explanation import explain, measurements_of
from mldiag.model.captures import NO_RANK, Capture
from mldiag.model.causes import Verdict
from mldiag.model.findings import Finding
from mldiag.model.names import STEP_TIME, is_loss
from mldiag.model.number_text import describe_digits, describe_time
from mldiag.model.states import Outcome, describe_outcome
from mldiag.model.trace_summary import TraceSummary, describe_operations, describe_shares, describe_steps
from mldiag.store.formats.field_types import build_nested
from mldiag.store.formats.records import Status
from mldiag.store.formats.trace_summaries import decode_summary

_CHILDREN_SHOWN = 10
_METRICS_IN_A_LINE = 6
_PROFILES_SHOWN = 5
_OPERATIONS_SHOWN = 3


@dataclass(frozen=True)
class ExitReport:
    """A run's outcome, last values, profiles and verdict at the job's exit."""

    run_id: str
    name: str
    attempt: str
    outcome: Outcome
    step: int | None
    last_metrics: dict[str, float]
    step_timing: str | None
    captures: list[Capture]
    tensorboard_dir: str
    delivered: bool  # False: the rest waits in the spool for ``mldiag sync``
    traces: dict[str, TraceSummary] = field(default_factory=dict)  # by session, for the lowest rank
    verdict: Verdict | None = None
    last_steps: dict[str, int] = field(default_factory=dict)
    step_note: str | None = None
    children: list[str] = field(default_factory=list)  # lines that describe its child runs
    found: str | None = None  # where its steps, loss and config come from, unless that is printed already
    findings: list[Finding] = field(default_factory=list)  # the largest first

    @classmethod
    def of(cls, status: Status, spool: Path, tensorboard_dir: str, delivered: bool) -> ExitReport:
        """Builds the report from a final status. Call it before the spool is removed."""
        assert status.outcome is not None
        return cls(
            *(status.run_id, status.name, status.attempt, status.outcome),
            *(status.step, status.last_metrics, status.step_timing, status.captures),
            *(tensorboard_dir, delivered, _traces(status, spool), status.verdict),
            last_steps=status.last_steps or {},
            step_note=status.step_note,
        )

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> ExitReport:
        parts = {
            "outcome": Outcome(**fields["outcome"]),
            "captures": [Capture(**capture) for capture in fields["captures"]],
            "traces": {name: TraceSummary.from_json(trace) for name, trace in fields["traces"].items()},
            "verdict": fields["verdict"] and Verdict(**fields["verdict"]),
            "findings": [build_nested(Finding, finding) for finding in fields["findings"]],
        }
        return cls(**{**fields, **parts})

    def lines(self) -> list[str]:
        """Returns the lines that end the job's log."""
        headline = f"run {self.run_id} {describe_outcome(self.outcome)}"
        if self.step is not None:
            headline += f" at step {self.step}"
        shown = [
            f"{name if name.isprintable() else ascii(name)}={self.describe_value(name)}"
            for name in self._headline_names()
        ]
        profiles = [f"profile {line}" for line in self.profile_lines(_PROFILES_SHOWN)]
        verdict = self.verdict.lines() if self.verdict else []
        headline = f"{headline}: {', '.join(shown)}" if shown else headline
        return [
            *filter(None, [self.found, headline, self.step_note]),
            *self.children,
            *profiles,
            *finding_lines(self.findings, self.run_id),
            *verdict,
        ]

    def describe_value(self, name: str, digits: int = 4) -> str:
        """Formats a last value with its unit, and with its step if that differs from the run's."""
        value, step = self.last_metrics[name], self.last_steps.get(name, self.step)
        if name == STEP_TIME and self.step_timing:
            return describe_time(value) + (" (host-timed)" if self.step_timing == "host" else "")
        at = "" if step == self.step or self.step is None else f" (step {step})"
        return describe_digits(value, digits) + at

    def _headline_names(self) -> list[str]:
        """Picks the few metrics for the first line, preferring the step time and the losses."""
        ranked = sorted(self.last_metrics, key=lambda name: (name != STEP_TIME, not is_loss(name)))
        chosen = set(ranked[:_METRICS_IN_A_LINE])
        return [name for name in self.last_metrics if name in chosen]

    def profile_lines(self, most: int) -> list[str]:
        """Describes the ``most`` newest profiles in a few lines each, however many ranks they have."""
        sessions: dict[str, list[Capture]] = {}
        for capture in self.captures:
            sessions.setdefault(capture.session, []).append(capture)
        return [
            f"{session}: {line}"
            for session, captures in list(sessions.items())[-most:]
            for line in self._describe_session(captures)
        ]

    def _describe_session(self, captures: list[Capture]) -> list[str]:
        first = min(captures, key=lambda capture: (capture.rank == NO_RANK, capture.rank))
        lines = [_describe_capture(first)]
        other = next((capture for capture in captures if capture.state != first.state), None)
        if other and other.rank != NO_RANK:
            lines.append(f"rank {other.rank}: {_describe_capture(other)}")
        trace = self.traces.get(first.session)
        if trace is None:
            if any(capture.state == "done" for capture in captures):
                lines.append(f"`mldiag profiles {shlex.quote(self.run_id)}` works out its summary")
            return lines
        of = f"rank {trace.rank}: " if len(captures) > 1 or trace.rank else ""
        lines.append(of + "; ".join(filter(None, [describe_steps(trace), describe_shares(trace)])))
        if trace.operations:
            lines.append(f"{of}top operations: {describe_operations(trace, _OPERATIONS_SHOWN)}")
        return lines


def finding_lines(findings: Sequence[Finding], run_id: str) -> list[str]:
    """Returns the line with the first finding, which ends a task's log, or none for a healthy job."""
    more = len(findings) - 1
    command = f" `mldiag explain {shlex.quote(run_id)}` has {more} more." if more > 0 else ""
    return [finding.text + command for finding in findings[:1]]


def findings_at_exit(status: Status, peers: Sequence[Status], spool: Path) -> list[Finding]:
    """Applies the rules to this host's final status, the other hosts' latest, and the newest session."""
    done = [capture for capture in status.captures if capture.state == "done"]
    newest = [capture for capture in done if capture.session == done[-1].session]
    summaries = (_summary(spool, capture) for capture in sorted(newest, key=lambda capture: capture.rank))
    return explain(measurements_of([*peers, status], list(filter(None, summaries)))).findings


def _summary(spool: Path, capture: Capture) -> TraceSummary | None:
    try:
        return decode_summary(spooled_summary(spool, capture).read_bytes())
    except OSError:
        return None


def _traces(status: Status, spool: Path) -> dict[str, TraceSummary]:
    traces = {}
    for capture in sorted(status.captures, key=lambda capture: -capture.rank):
        if trace := _summary(spool, capture):
            traces[capture.session] = trace
    return traces


def _describe_capture(capture: Capture) -> str:
    steps = "" if capture.first_step is None else f", steps {capture.first_step}-{capture.last_step}"
    return f"{capture.state}{steps}" + (f" ({capture.reason})" if capture.reason else "")


def describe_children(children: Sequence[Status]) -> list[str]:
    """Counts child runs by state, and lists them. Of many, it lists the best and some failures."""
    ended = [status for status in children if status.outcome]
    if not ended:
        return []
    states = collections.Counter(status.outcome.state for status in ended if status.outcome)
    tally = ", ".join(f"{count} {state}" for state, count in states.most_common())
    best = _best_child(ended)
    listed = ended
    if len(ended) > _CHILDREN_SHOWN:
        failed = [status for status in ended if status.outcome and status.outcome.state == "failed"]
        listed = [*filter(None, [best]), *failed][:_CHILDREN_SHOWN]
    more = "" if len(listed) == len(ended) else "; `mldiag runs` lists them"
    return [
        f"{len(ended)} child runs: {tally}{more}",
        *(_child_line(status, status is best) for status in listed),
    ]


def _best_child(statuses: list[Status]) -> Status | None:
    """Returns the best of the child runs, if they are trials that share a single goal."""
    goals = {tuple(status.goals.items()) for status in statuses if status.goals}
    if len(goals) != 1 or len(only := goals.pop()) != 1:
        return None
    name, goal = only[0]
    succeeded = (s for s in statuses if s.outcome and s.outcome.state == "succeeded")
    candidates = [status for status in succeeded if not math.isnan(status.last_metrics.get(name, math.nan))]
    return (max if goal == "max" else min)(candidates, key=lambda s: s.last_metrics[name], default=None)


def _child_line(status: Status, is_best: bool) -> str:
    headline = ExitReport.of(dataclasses.replace(status, step_note=None), Path(), "", True).lines()[0]
    name = status.name if status.name.isprintable() else ascii(status.name)
    return f"  {name[:200]}{' (best)' * is_best}: {headline}"
