"""Turns exceptions into error pages, or into JSON for the API."""

from __future__ import annotations

from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from mldiag.console.rendering import Notice, as_json, path_of, respond
from mldiag.model.errors import MLDiagError, NotFoundError, SettingError, StoreError
from mldiag.viewers.errors import ViewerError


class Problem(BaseModel):
    """The body of every error response."""

    title: str
    message: str = Field(description="The cause, and what to do about it.")
    details: list[str]


API_RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": {"model": Problem, "description": "The request is wrong, not allowed, or cannot be done now."},
    "502": {"model": Problem, "description": "The store cannot be read, or a viewer did not start."},
    "503": {"model": Problem, "description": "The work is still in progress. Send the same request again."},
}


def add_error_handlers(app: FastAPI) -> None:
    for kind in (Notice, MLDiagError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _handle_error)


async def _handle_error(request: Request, error: Exception) -> Response:
    notice = _notice_of(error)
    if path_of(request).startswith("/api/"):
        details = [*notice.details, *filter(None, [notice.output])]
        problem = {"title": notice.title, "message": notice.text, "details": details}
        response = as_json(problem, notice.status)
        if notice.status == 503:  # makes a browser retry a download link
            response.headers["Refresh"] = "1"
    else:
        response = respond(request, "notice.html", {"notice": notice}, notice.status, notice.refresh)
    if notice.status in (429, 503):
        response.headers["Retry-After"] = "1"
    return response


def _notice_of(error: Exception) -> Notice:
    match error:
        case Notice():
            return error
        case StoreError():
            return Notice("The store cannot be read", str(error), status=502, refresh=15)
        case ViewerError():
            return Notice("The viewer did not start", str(error), status=502, output=error.output)
        case NotFoundError():
            return Notice("Not found", str(error), status=404)
        case SettingError():
            return Notice("The request is wrong", str(error), status=400)
        case RequestValidationError():
            faults = (f"{'.'.join(map(str, e['loc'][1:] or e['loc']))}: {e['msg']}." for e in error.errors())
            return Notice("The request is wrong", " ".join(faults), status=400)
        case HTTPException():
            return Notice(error.detail, "The console has no such page.", status=error.status_code)
    return Notice("That cannot be done", str(error), status=409)
