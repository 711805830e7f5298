"""The list of TensorBoard and XProf instances."""

from __future__ import annotations

from fastapi import APIRouter, Response

from mldiag.console.request_context import Visiting

router = APIRouter()


@router.get("/instances")
async def instances_page(visit: Visiting) -> Response:
    return visit.page("instances.html", {})
