"""The route that says where an attempt's log and charts show its evidence, events and findings."""

from __future__ import annotations

import dataclasses
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel, Field

from mldiag.analysis.clues.chart_places import ChartPlaces
from mldiag.analysis.clues.log_places import LogPlace, quoted_places
from mldiag.analysis.clues.subjects import ChartSubject, subject_of_finding
from mldiag.console import clue_links
from mldiag.console.api.failures import failure_key, verdict_of
from mldiag.console.api.findings import explanation_of
from mldiag.console.request_context import AttemptId, Context, RequestContext, RunId, attempt_of, json_route
from mldiag.console.state import chunk_cache_of, result_cache
from mldiag.model.causes import Verdict
from mldiag.viewers.located import LocatedAttempt

router = APIRouter(tags=["Runs"])
_QUOTED = result_cache(256)
_PAGE = "The page that shows it, relative to the console's root."


class ClueInLog(BaseModel):
    """An entry of the attempt's log."""

    host: str
    id: str = Field(description="The entry's id, which the log's route takes as `cursor`.")
    time: float
    url: str = Field(description=_PAGE)


class ClueInChart(BaseModel):
    """A point on one of the attempt's charts."""

    metric: str
    step: int | None = Field(description="As the script counts. Null if the attempt made no steps.")
    time: float = Field(description="Of the point, in Unix seconds.")
    rank: int | None
    host: str | None = Field(description="For a system metric.")
    url: str = Field(description=_PAGE)


class Clue(BaseModel):
    """A line of evidence, an event or a finding, with the places that show it."""

    kind: str = Field(description="The verdict's cause, or the kind of the event or finding.")
    text: str
    log: ClueInLog | None
    chart: ClueInChart | None


class RunClues(BaseModel):
    """Where to look for what is known about an attempt."""

    attempt: str
    evidence: list[Clue] = Field(description="One for each line of the verdict's evidence, in its order.")
    events: list[Clue] = Field(description="By time, including the alerts.")
    findings: list[Clue] = Field(description="The largest first.")


def quoted_places_of(
    context: RequestContext, chosen: LocatedAttempt, verdict: Verdict
) -> list[LogPlace | None]:
    """Returns what ``quoted_places`` does. It is cached, since it searches the whole log."""
    cache = context.service(chunk_cache_of)
    return context.cached(
        _QUOTED, failure_key(chosen), lambda: quoted_places(chosen.run, chosen.attempt.id, verdict, cache)
    )


@router.get("/runs/{run}/clues", response_model=RunClues)
@json_route("Reading the log and the series")
def get_clues(context: Context, run: RunId, attempt: AttemptId = None) -> object:
    """Says where the log and the charts show the evidence, events and findings of an attempt.

    By default it is the newest attempt. `log` or `chart` is null where nothing that is stored shows the clue.
    """
    chosen = attempt_of(context.require_run(run), attempt)
    charts = ChartPlaces(chosen.run, chosen.attempt.id, context.service(chunk_cache_of))

    def clue(
        kind: str, text: str, line: LogPlace | None, event: LogPlace | None, subject: ChartSubject | None
    ) -> dict[str, Any]:
        entry, point, log, chart = event or line, subject and charts.find(subject), None, None
        if entry:
            log = {**dataclasses.asdict(entry), "url": clue_links.log_address(chosen, entry, bool(event))}
        if point:
            chart = {**dataclasses.asdict(point), "url": clue_links.chart_address(chosen, point)}
        return {"kind": kind, "text": text, "log": log, "chart": chart}

    evidence = []
    if verdict := verdict_of(context, chosen):
        lines = quoted_places_of(context, chosen, verdict)
        pairs = zip(clue_links.evidence_clues(chosen, verdict), lines, strict=True)
        evidence = [clue(verdict.cause, each.text, line, each.event, each.chart) for each, line in pairs]
    found = explanation_of(context, chosen, may_read_traces=True)
    return {
        "attempt": chosen.attempt.id,
        "evidence": evidence,
        "events": [
            clue(each.event.kind, each.event.message, None, each.log, each.chart)
            for each in clue_links.event_clues(chosen)
        ],
        "findings": [
            clue(f.kind, f.summary, None, None, subject_of_finding(f, found, chosen.attempt, chosen.profiles))
            for f in found.findings
        ],
    }
