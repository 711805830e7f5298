"""The API's OpenAPI document."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, Response
from fastapi.openapi.utils import get_openapi

from mldiag.console.rendering import as_json
from mldiag.console.request_context import Visiting

router = APIRouter()

_INTRODUCTION = (
    "Within version 1, routes, parameters and fields are only ever added. Times are Unix seconds. Non-finite "
    'numbers are the strings "NaN", "Infinity" and "-Infinity". Status 503 means that slow work goes on: '
    "send the same request again."
)


def describe_api(visit: Visiting) -> dict[str, Any]:
    app = visit.request.app
    if not app.openapi_schema:
        app.openapi_schema = get_openapi(
            title="mldiag",
            version="1",
            description=_INTRODUCTION,
            routes=app.routes,
            servers=[{"url": "../.."}],  # from where this document lies, so right under any prefix
        )
    return dict(app.openapi_schema)


@router.get("/openapi.json", include_in_schema=False)
async def openapi(visit: Visiting) -> Response:
    return as_json(describe_api(visit))
