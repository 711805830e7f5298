"""The list of runs."""

from __future__ import annotations

from fastapi import APIRouter, Response

from mldiag.console.api.search import look_up
from mldiag.console.request_context import Visiting

router = APIRouter()


@router.get("/")
async def runs(visit: Visiting) -> Response:
    # A store or an index that cannot be used at all gets a page that says so.
    await visit.patiently(lambda: look_up(visit, {}, lambda search: {}))
    settings = visit.settings
    return visit.page("runs.html", {"store": settings.store, "interval": 2 if settings.store_is_local else 5})
