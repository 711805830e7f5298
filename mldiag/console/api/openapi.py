"""The API's OpenAPI document."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, Response
from fastapi.openapi.utils import get_openapi

from mldiag.console.rendering import as_json
from mldiag.console.request_context import Context

router = APIRouter()

_INTRODUCTION = (
    "Within version 1, routes, parameters and fields are only ever added. Times are Unix seconds. Non-finite "
    'numbers are the strings "NaN", "Infinity" and "-Infinity". Status 503 means that work is in progress: '
    "send the same request again."
)


def describe_api(context: Context) -> dict[str, Any]:
    """Returns the OpenAPI document, which is built once."""
    app = context.request.app
    if not app.openapi_schema:
        app.openapi_schema = get_openapi(
            title="mldiag",
            version="1",
            description=_INTRODUCTION,
            routes=app.routes,
            servers=[{"url": "../.."}],  # relative to this document, so it works under any prefix
        )
    return dict(app.openapi_schema)


@router.get("/openapi.json", include_in_schema=False)
async def openapi(context: Context) -> Response:
    return as_json(describe_api(context))
