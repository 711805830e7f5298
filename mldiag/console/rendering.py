"""Builds responses: pages from templates, JSON and redirects. Templates escape every value."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timezone
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

import jinja2
from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from mldiag import __version__
from mldiag.console import clue_links, formatting
from mldiag.console.auth.principals import PRINCIPAL_KEY
from mldiag.model import jsontext
from mldiag.model.findings import KINDS, describe_speedup
from mldiag.model.links import pipeline_page, pipeline_run_page, url_segment
from mldiag.model.names import non_finite_loss
from mldiag.model.number_text import describe_number, describe_time
from mldiag.model.states import Outcome, describe_outcome
from mldiag.model.step_parts import PARTS
from mldiag.model.wording import counted
from mldiag.store.attempts import Attempt, Host

Number = float | Literal["NaN", "Infinity", "-Infinity"]  # a float as ``as_json`` writes it
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'self'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class NoticeLink(NamedTuple):
    """A button on a message page."""

    title: str
    address: str  # relative to the console's root, unless it leads outside
    is_outside: bool = False


@dataclass(eq=False)
class Notice(Exception):
    """Raised to respond with a message page, or a JSON error, in place of the requested resource."""

    title: str
    text: str
    status: int = 200
    refresh: float | None = None  # seconds until the page refreshes
    output: str = ""
    details: tuple[str, ...] = ()
    run_page: str | None = None  # relative to the console's root
    links: tuple[NoticeLink, ...] = ()  # in place of the button that leads to ``run_page``
    is_waiting: bool = True  # whether a page that refreshes expects a change, and so shows a spinner


def path_of(request: Request) -> str:
    """Returns the request's path below the console's root."""
    return str(request.scope["path"].removeprefix(request.scope.get("root_path", "")))


def root_of(request: Request) -> str:
    """Returns the console's root as a URL relative to the request."""
    return "../" * (path_of(request).count("/") - 1) or "./"


class EarlyResponse(Exception):
    """Raised during authentication to send a prepared response, such as a redirect to a login."""

    def __init__(self, response: Response) -> None:
        self.response = response


def redirect(address: str, status: int = 302) -> Response:
    return RedirectResponse(address, status, {"Cache-Control": "no-store"})


def accepts_html(request: Request) -> bool:
    """Returns whether a browser is loading a page. Over plain HTTP it sends no Sec-Fetch-Dest."""
    return (
        request.method == "GET"
        and "text/html" in request.headers.get("accept", "")
        and not path_of(request).startswith("/api/")
    )


def relative_url(request: Request) -> str:
    """Returns the request's path and query, relative to the console's root."""
    query = quote(request.scope["query_string"], safe="%&=+,:/")
    return quote(path_of(request)[1:], errors="replace") + (f"?{query}" if query else "")


def as_json(data: Any, status: int = 200) -> Response:
    """Returns strict JSON. FastAPI's own encoder mishandles NaN and lone surrogates."""
    return Response(jsontext.dumps(data), status, HEADERS, "application/json")


def respond(
    request: Request, name: str, values: Mapping[str, Any], status: int = 200, refresh: float | None = None
) -> Response:
    """Renders a template as a page. With ``refresh``, the page updates itself after that many seconds."""
    page = _TEMPLATES.get_template(name).render(
        values,
        root=root_of(request),
        path=path_of(request),
        refresh=refresh,
        embedded=request.app.state.console.embedded,
        principal=request.scope.get(PRINCIPAL_KEY),
    )
    # Names and logs may hold lone surrogates.
    return Response(page.encode(errors="backslashreplace"), status, HEADERS, "text/html")


def _ending(of: Attempt | Host) -> str:
    """Returns the exit code or signal as text, without the state."""
    described = describe_outcome(Outcome(of.state, of.exit_code, of.signal))
    return described.removeprefix(of.state).strip(" ()")


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("mldiag.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals.update(version=__version__, finding_titles=KINDS, step_part_names=PARTS)
_TEMPLATES.globals.update(pipeline_page=pipeline_page, pipeline_run_page=pipeline_run_page)
_TEMPLATES.globals.update(
    attempt_address=clue_links.attempt_address,
    log_address=clue_links.log_address,
    subject_address=clue_links.subject_address,
)
_TEMPLATES.filters.update(
    amount=formatting.amount,
    command=shlex.join,
    counted=counted,
    duration=formatting.duration,
    ending=_ending,
    non_finite_loss=non_finite_loss,
    number=describe_number,
    percent=formatting.percent,
    prose=formatting.prose,
    seconds=describe_time,
    segment=url_segment,
    speedup=describe_speedup,
    utc=lambda at: datetime.fromtimestamp(at, timezone.utc),
    value=lambda value: value if isinstance(value, str) else jsontext.dumps(value),
)
