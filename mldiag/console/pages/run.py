"""The tabs of a run's page: overview, charts, logs, profile sessions and support bundle."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from typing import Any

from fastapi import APIRouter, Response

from mldiag.console.api.failures import bundle_of, verdict_of
from mldiag.console.api.findings import explanation_of
from mldiag.console.request_context import AttemptSelector, Context, RequestContext
from mldiag.console.state import chunk_cache_of, log_metrics_of
from mldiag.logs.current import with_last_values
from mldiag.model.alerts import ALERTS, HANG
from mldiag.model.config_sources import GIVEN
from mldiag.model.states import INCOMPLETE
from mldiag.store.read import logs
from mldiag.store.read.chunks import ChunkCache
from mldiag.store.read.last import leaders
from mldiag.store.run import read_children
from mldiag.viewers.located import LocatedAttempt, polling_interval

router = APIRouter()
_LOG_LINES = 200
_LONGEST_LINE = 2000
_LOG_HOSTS = 8
_LOG_CHUNKS = 128  # how far back to look; a job that has long been silent shows fewer lines
_CHILDREN_READ = 50  # the others are listed by id


async def run_tab(
    context: RequestContext,
    template: str,
    extra_values: Callable[[LocatedAttempt], Mapping[str, Any]] = lambda attempt: {},
    live: bool = True,
) -> Response:
    """Renders a template that extends ``run_tab.html``, or a waiting page until the run starts.

    If ``live``, the page keeps its ``data-part`` elements current while the run is running.
    """
    selector = AttemptSelector.of(context.request)

    def read() -> dict[str, Any]:
        resolved, chosen = context.require_attempt(selector)
        info = chosen.run.info(chosen.attempt.id)
        return {
            "resolved": resolved,
            "chosen": chosen,
            "alone": selector.names_attempt,
            "may_edit": all(map(context.principal.may_edit, resolved.pipelines)),
            "task_url": context.task_url(chosen, info),
            "elsewhere": chosen.run.links(chosen.attempt.id),
            "has_vertex": bool(context.settings.vertex_tensorboard),
            "info": info,
            "interval": polling_interval(resolved),
            "now": time.time(),
            **extra_values(chosen),
        }

    values = await context.in_thread(read)
    return context.page(template, values, values["interval"] if live and values["resolved"].running else None)


@router.get("/runs/{run}")
async def overview(context: Context) -> Response:
    def extra_values(chosen: LocatedAttempt) -> dict[str, Any]:
        cache = context.service(chunk_cache_of)
        return {
            "events": chosen.events,
            "verdict": verdict_of(context, chosen),
            "findings": explanation_of(context, chosen, may_read_traces=False).findings,
            "given_config": GIVEN,
            "alert_kinds": (*ALERTS, INCOMPLETE),
            "stacks": [
                (writer.host, dump)
                for writer in chosen.writers
                if writer.verdict or any(event.kind == HANG for event in writer.events)
                for dump in chosen.run.source.info(writer).stacks
            ],
            "profiles": chosen.profiles,
            "log": _log_tail(chosen, cache),
            **_last_values(context, chosen),
        }

    return await run_tab(context, "run.html", extra_values)


@router.get("/runs/{run}/charts")
async def charts(context: Context) -> Response:
    return await run_tab(context, "charts.html")


@router.get("/runs/{run}/logs")
async def logs_tab(context: Context) -> Response:
    return await run_tab(context, "logs.html", _suggestions)


def _suggestions(chosen: LocatedAttempt) -> dict[str, Any]:
    """Returns the names that the log filter suggests."""
    kinds = sorted({event.kind for writer in chosen.writers for event in writer.events})
    return {"names": [*sorted(chosen.attempt.last_metrics), "system", *kinds]}


@router.get("/runs/{run}/sessions")
async def sessions(context: Context) -> Response:
    return await run_tab(context, "sessions.html")


@router.get("/runs/{run}/bundle")
async def bundle(context: Context) -> Response:
    def extra_values(chosen: LocatedAttempt) -> dict[str, Any]:
        files = bundle_of(context, chosen.run.id, traces=False).parts
        return {"files": files, "has_traces": any(profile.path for profile in chosen.run.profiles)}

    return await run_tab(context, "bundle.html", extra_values)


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
    """Returns the last metric values, of all attempts unless the URL names one, and the child runs."""
    run, attempt = with_last_values(chosen.run, context.service(log_metrics_of)), chosen.attempt
    is_alone, cache = AttemptSelector.of(context.request).names_attempt, context.service(chunk_cache_of)
    notes = (status.step_note for status in chosen.writers if status.step_note)
    return {
        "last": run.last_values(attempt.id if is_alone else None, cache),
        "last_step": attempt.step if is_alone else run.step,
        "step_note": next(notes, None) if is_alone else run.step_note,
        "sources_found": leaders(chosen.writers)[-1].found,
        "children": read_children(run, _CHILDREN_READ),
    }
