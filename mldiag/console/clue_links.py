"""Builds the addresses that open an attempt's log or chart at a clue. They are relative to the root."""

from __future__ import annotations

import dataclasses
import time
from typing import Any, NamedTuple
from urllib.parse import urlencode

from mldiag.analysis.clues import subjects
from mldiag.analysis.clues.chart_places import ChartPlace
from mldiag.analysis.clues.log_places import LogPlace
from mldiag.analysis.clues.subjects import ChartSubject
from mldiag.logs.records import events_with_ids
from mldiag.model.alerts import ALERTS
from mldiag.model.causes import Verdict
from mldiag.model.links import url_segment
from mldiag.model.names import PART_PREFIX
from mldiag.store.formats.records import Event
from mldiag.viewers.located import LocatedAttempt


class EventClue(NamedTuple):
    """An event, with its entry in the log and the chart that shows it."""

    event: Event
    log: LogPlace
    chart: ChartSubject | None


class EvidenceClue(NamedTuple):
    """A line of a verdict's evidence, with what can be told about it without reading the log."""

    text: str
    event: LogPlace | None  # the event that it reports
    chart: ChartSubject | None
    is_quoted: bool  # then ``quoted_places`` finds its line
    is_ending: bool = False  # it says how the job ended, which no chart shows


def event_clues(chosen: LocatedAttempt) -> list[EventClue]:
    """Returns the attempt's events by time."""
    clues = [
        EventClue(event, LogPlace(status.host, key, event.time), subjects.subject_of_event(event, status))
        for status in chosen.writers
        for key, event in events_with_ids(status)
    ]
    return sorted(clues, key=lambda clue: clue.event.time)


def evidence_clues(chosen: LocatedAttempt, verdict: Verdict) -> list[EvidenceClue]:
    events, clues = event_clues(chosen), []
    for text in verdict.evidence:
        chart = subjects.subject_of_evidence(text, verdict)
        status, event = subjects.event_behind(text, verdict, chosen.writers, time.time()) or (None, None)
        behind = next((e for e in events if status and (e.log.host, e.event) == (status.host, event)), None)
        if behind:
            clues.append(EvidenceClue(text, behind.log, behind.chart, False, behind.event.kind not in ALERTS))
        else:
            clues.append(EvidenceClue(text, None, chart, subjects.is_quoted(text)))
    return clues


def attempt_address(chosen: LocatedAttempt, end: str, /, **query: Any) -> str:
    """Returns the address of one of an attempt's pages. Parameters that are None are left out."""
    given = {name: value for name, value in query.items() if value is not None}
    text = urlencode({"attempt": url_segment(chosen.attempt.id), **given}, doseq=True, errors="replace")
    return f"runs/{url_segment(chosen.run.id)}/{end}?{text}"


def log_address(chosen: LocatedAttempt, place: LogPlace, is_event: bool = False) -> str:
    host = place.host if len(chosen.attempt.hosts) > 1 else None
    kinds = ("output", "event") if is_event else None
    return attempt_address(chosen, "logs", host=host, kind=kinds, at=place.id)


def chart_address(chosen: LocatedAttempt, place: ChartPlace) -> str:
    hosts = chosen.attempt.hosts
    return attempt_address(
        chosen,
        "charts",
        filter=place.metric,
        step=place.step,
        time=None if place.step is None else f"{place.time:.3f}",
        rank=place.rank if sum(len(host.ranks) for host in hosts) > 1 else None,
        host=place.host if len(hosts) > 1 else None,
        opened="step_parts" if place.metric.startswith(PART_PREFIX) else None,
    )


def subject_address(chosen: LocatedAttempt, subject: ChartSubject) -> str:
    """Returns an address that leads to ``chart_address``. Only following it reads the series."""
    query = dataclasses.asdict(subject)
    return attempt_address(chosen, "chart", metric=query.pop("metrics"), **query)
