"""A run's overview: what needs attention, its last metrics and child runs, and the end of its log."""

from __future__ import annotations

import collections
import math
from typing import Any, NamedTuple

from fastapi import APIRouter, Response

from mldiag.analysis.clues.subjects import ChartSubject, subject_of_finding
from mldiag.console.api.failures import verdict_of
from mldiag.console.api.findings import explanation_of
from mldiag.console.charts.metric_display import unit_of
from mldiag.console.clue_links import EventClue, event_clues, evidence_clues
from mldiag.console.pages.run import run_tab
from mldiag.console.request_context import AttemptSelector, Context, RequestContext
from mldiag.console.state import chunk_cache_of, log_metrics_of, result_cache
from mldiag.export.cells import flattened
from mldiag.logs.current import with_last_values
from mldiag.model import alerts, names
from mldiag.model.causes import CAUSES
from mldiag.model.config_sources import GIVEN
from mldiag.model.labels import config_labels, unless_in_name
from mldiag.model.states import INCOMPLETE
from mldiag.store.read import logs
from mldiag.store.read.chunks import ChunkCache
from mldiag.store.read.last import LastValues, leaders
from mldiag.store.run import Run, read_children
from mldiag.viewers.located import LocatedAttempt

router = APIRouter()
_LOG_LINES = 200
_LONGEST_LINE = 2000
_LOG_HOSTS = 8
_LOG_CHUNKS = 128  # how far back to look; a job that has long been silent shows fewer lines
_CHILDREN_SHOWN, _CHILD_METRICS = 50, 3
_CHILD_CONFIGS = result_cache(2000)


class Divergence(NamedTuple):
    """The loss of a job that succeeded although that loss ended as NaN or infinity."""

    name: str
    value: float
    chart: ChartSubject  # at the step since which it has been so, if an alert says
    advice: str = CAUSES["numerical"].advice


class Children(NamedTuple):
    """The first child runs of a run."""

    total: int
    rows: list[tuple[Run, str]]  # each with the config that tells it from the others
    metrics: list[str]  # the names to show


@router.get("/runs/{run}")
async def overview(context: Context) -> Response:
    def extra_values(chosen: LocatedAttempt) -> dict[str, Any]:
        verdict, events, values = (
            verdict_of(context, chosen),
            event_clues(chosen),
            _last_values(context, chosen),
        )
        found = explanation_of(context, chosen, may_read_traces=False)
        charts = (subject_of_finding(each, found, chosen.attempt, chosen.profiles) for each in found.findings)
        return {
            "events": events,
            "verdict": verdict,
            "evidence": evidence_clues(chosen, verdict) if verdict else [],
            "diverged": _divergence(values["last"], events) if chosen.attempt.state == "succeeded" else None,
            "findings": found.findings,
            "finding_chart": next(charts, None),
            "given_config": GIVEN,
            "alert_kinds": (*alerts.ALERTS, INCOMPLETE),
            "stacks": [
                (writer.host, dump)
                for writer in chosen.writers
                if writer.verdict or any(event.kind == alerts.HANG for event in writer.events)
                for dump in chosen.run.source.info(writer).stacks
            ],
            "profiles": chosen.profiles,
            "log": _log_tail(chosen, context.service(chunk_cache_of)),
            "children": _children(context, chosen.run),
            "unit_of": unit_of,
            **values,
        }

    return await run_tab(context, "run.html", extra_values)


def _log_tail(attempt: LocatedAttempt, cache: ChunkCache) -> list[logs.LogLine]:
    """Returns the last lines of the log. If there are many hosts, it prefers those that failed."""
    writers = sorted(attempt.writers, key=lambda w: not (w.outcome and w.outcome.state == "failed"))
    chunks = [attempt.run.source.chunks(status, cache) for status in writers[:_LOG_HOSTS]]
    lines = list(logs.merged(logs.last_lines(each, _LOG_LINES, _LOG_CHUNKS) for each in chunks))[-_LOG_LINES:]
    return [
        line if len(line.text) <= _LONGEST_LINE else line._replace(text=f"{line.text[:_LONGEST_LINE]}…")
        for line in lines
    ]


def _last_values(context: RequestContext, chosen: LocatedAttempt) -> dict[str, Any]:
    """Returns the last metric values, of all attempts unless the URL names one."""
    run, attempt = with_last_values(chosen.run, context.service(log_metrics_of)), chosen.attempt
    is_alone, cache = AttemptSelector.of(context.request).names_attempt, context.service(chunk_cache_of)
    notes = (status.step_note for status in chosen.writers if status.step_note)
    return {
        "last": run.last_values(attempt.id if is_alone else None, cache),
        "last_step": attempt.step if is_alone else run.step,
        "step_note": next(notes, None) if is_alone else run.step_note,
        "sources_found": leaders(chosen.writers)[-1].found,
    }


def _divergence(last: LastValues, events: list[EventClue]) -> Divergence | None:
    name = names.main_loss(last.values)
    if name is None or math.isfinite(last.values[name]):
        return None
    chart = whole = ChartSubject((name,))
    for clue in events:
        if clue.chart and clue.chart.metrics == (name,):
            chart = clue.chart if clue.event.kind == alerts.NON_FINITE else whole
    return Divergence(name, last.values[name], chart)


def _children(context: RequestContext, run: Run) -> Children:
    found = read_children(run, _CHILDREN_SHOWN)
    shown = [child for child in found.values() if child and child.deleted_at is None]

    def config_of(child: Run) -> dict[str, Any]:
        def read() -> dict[str, Any]:
            return {key.removeprefix("."): value for key, value in flattened("", child.config)}

        # The page is refreshed while a sweep runs, and each config is a request to the store.
        key = (child.store, child.id, child.ended_at)
        return context.cached(_CHILD_CONFIGS, key, read) if child.ended_at else read()

    labels = config_labels(run.source.files.each(config_of, shown))
    rows = [
        (child, "" if child.is_renamed else unless_in_name(label, child.name))
        for child, label in zip(shown, labels, strict=True)
    ]
    counts = collections.Counter(name for child in shown for name in child.last_metrics)
    goals = {name for child in shown for status in child.writers() for name in status.goals}
    metrics = sorted(counts, key=lambda name: (name not in goals, name == names.STEP_TIME, -counts[name]))
    return Children(len(shown) + len(list(found)[_CHILDREN_SHOWN:]), rows, metrics[:_CHILD_METRICS])
