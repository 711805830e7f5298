"""A run's overview, its profile sessions and its support bundle."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, Response

from mldiag.console.api.failures import bundle_of
from mldiag.console.api.logs import chunk_cache_of
from mldiag.console.choice import Choice
from mldiag.console.overview import log_end_of, values_of
from mldiag.console.pages.run_tab import run_tab
from mldiag.console.request_context import Visiting
from mldiag.console.verdicts import Verdicts
from mldiag.model.alerts import ALERTS, HANG
from mldiag.model.states import INCOMPLETE
from mldiag.viewers.located import LocatedAttempt

router = APIRouter()


@router.get("/runs/{run}")
async def overview(visit: Visiting) -> Response:
    def more(chosen: LocatedAttempt) -> dict[str, Any]:
        cache = visit.console.part(chunk_cache_of)
        return {
            "events": chosen.events,
            "verdict": visit.console.part(Verdicts).of(chosen),
            "alert_kinds": (*ALERTS, INCOMPLETE),
            "stacks": [
                (writer.host, dump)
                for writer in chosen.writers
                if writer.verdict or any(event.kind == HANG for event in writer.events)
                for dump in chosen.run.source.info(writer).stacks
            ],
            "profiles": chosen.profiles,
            "log": log_end_of(chosen, cache),
            **values_of(chosen, Choice.of(visit.request).names_an_attempt, cache),
        }

    return await run_tab(visit, "run.html", more)


@router.get("/runs/{run}/sessions")
async def sessions(visit: Visiting) -> Response:
    return await run_tab(visit, "sessions.html")


@router.get("/runs/{run}/bundle")
async def bundle(visit: Visiting) -> Response:
    def more(chosen: LocatedAttempt) -> dict[str, Any]:
        files = bundle_of(visit, chosen.run.id, traces=False).parts
        return {"files": files, "has_traces": any(profile.path for profile in chosen.run.profiles)}

    return await run_tab(visit, "bundle.html", more)
