"""Templates and JSON as responses. All that a template is given is escaped."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any

import jinja2
from fastapi import Request, Response

from mldiag import __version__
from mldiag.model import jsontext
from mldiag.model.links import url_segment
from mldiag.model.states import Outcome, describe_outcome
from mldiag.store.attempts import Attempt, Host

HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@dataclass(eq=False)
class Notice(Exception):
    """Raised to answer with a message in place of what was asked for."""

    title: str
    text: str
    status: int = 200
    refresh: float | None = None  # seconds until the page asks again
    output: str = ""
    details: tuple[str, ...] = ()
    run_page: str | None = None  # relative to the console's root


def path_of(request: Request) -> str:
    """Below the console's root."""
    return str(request.scope["path"].removeprefix(request.scope.get("root_path", "")))


def root_of(request: Request) -> str:
    """The console's root, relative to the request's address."""
    return "../" * (path_of(request).count("/") - 1) or "./"


def as_json(data: Any, status: int = 200) -> Response:
    """Strict, and right for NaN and lone surrogates, which FastAPI's own encoding is not."""
    return Response(jsontext.dumps(data), status, HEADERS, "application/json")


def respond(
    request: Request, name: str, values: Mapping[str, Any], status: int = 200, refresh: float | None = None
) -> Response:
    page = _TEMPLATES.get_template(name).render(
        values,
        root=root_of(request),
        path=path_of(request),
        refresh=refresh,
        embedded=request.app.state.console.embedded,
        visitor=getattr(request.state, "visitor", None),
    )
    # Names and logs may hold lone surrogates.
    return Response(page.encode(errors="backslashreplace"), status, HEADERS, "text/html")


def _duration(seconds: float) -> str:
    minutes, seconds = divmod(max(0, round(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"


def _ending(of: Attempt | Host) -> str:
    """What there is to say beyond the state."""
    described = describe_outcome(Outcome(of.state, of.exit_code, of.signal))
    return described.removeprefix(of.state).strip(" ()")


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("mldiag.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals["version"] = __version__
_TEMPLATES.filters.update(
    command=shlex.join,
    duration=_duration,
    ending=_ending,
    number=lambda value: f"{value:.6g}",
    segment=url_segment,
    utc=lambda at: datetime.fromtimestamp(at, timezone.utc),
    value=lambda value: value if isinstance(value, str) else jsontext.dumps(value),
)
