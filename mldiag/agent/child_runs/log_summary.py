"""What the end of a task's log says of its child runs."""

from __future__ import annotations

import collections
import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

from mldiag.agent.child_runs.statuses import Child
from mldiag.agent.process.exit_report import ExitReport
from mldiag.store.formats.records import Status

_MOST_LISTED = 10


def describe_children(children: Sequence[Child]) -> list[str]:
    """Their number by state, and a line for each. Of many, the best and some that failed."""
    ended = [child.status for child in children if child.status.outcome]
    if not ended:
        return []
    states = collections.Counter(status.outcome.state for status in ended if status.outcome)
    tally = ", ".join(f"{count} {state}" for state, count in states.most_common())
    best = _best(ended)
    listed = ended
    if len(ended) > _MOST_LISTED:
        failed = [status for status in ended if status.outcome and status.outcome.state == "failed"]
        listed = [*filter(None, [best]), *failed][:_MOST_LISTED]
    more = "" if len(listed) == len(ended) else "; `mldiag runs` lists them"
    return [f"{len(ended)} child runs: {tally}{more}", *(_line(status, status is best) for status in listed)]


def _best(statuses: list[Status]) -> Status | None:
    """Only where they are trials with one and the same goal."""
    goals = {tuple(status.goals.items()) for status in statuses if status.goals}
    if len(goals) != 1 or len(only := goals.pop()) != 1:
        return None
    name, goal = only[0]
    succeeded = (s for s in statuses if s.outcome and s.outcome.state == "succeeded")
    rivals = [status for status in succeeded if not math.isnan(status.last_metrics.get(name, math.nan))]
    return (max if goal == "max" else min)(rivals, key=lambda s: s.last_metrics[name], default=None)


def _line(status: Status, is_best: bool) -> str:
    headline = ExitReport.of(dataclasses.replace(status, step_note=None), Path(), "", True).lines()[0]
    name = status.name if status.name.isprintable() else ascii(status.name)
    return f"  {name[:200]}{' (best)' * is_best}: {headline}"
