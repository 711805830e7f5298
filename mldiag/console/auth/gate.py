"""Stands before all routes, so that none is open by an oversight and no stranger's body is ever read."""

from __future__ import annotations

from fastapi import Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from mldiag.console import limits
from mldiag.console.auth import handover
from mldiag.console.auth.answers import Detour
from mldiag.console.auth.principals import ADMITTED_AS
from mldiag.console.auth.sites import from_another_site
from mldiag.console.rendering import Notice, path_of
from mldiag.console.request_context import RequestContext
from mldiag.console.state import Console
from mldiag.model.errors import MLDiagError


class Gate:
    def __init__(self, app: ASGIApp) -> None:
        self._app, self._rates = app, limits.Rates()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        answer = None
        if scope["type"] == "http":
            request = Request(scope, receive)
            try:
                limits.check_address(scope)
                answer = await _own_answer(request, self._rates)
                if answer is None and request.method not in ("GET", "HEAD"):
                    receive = await limits.whole_body(receive)
            except Detour as detour:
                answer = detour.response
            except (Notice, MLDiagError) as error:
                answer = await explained(request, error)
        await (answer or self._app)(scope, receive, send)


async def explained(request: Request, error: Exception) -> Response:
    """The app's own handlers see only what its routes raise."""
    response: Response = await request.app.exception_handlers[Notice](request, error)
    if response.status_code == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def _own_answer(request: Request, rates: limits.Rates) -> Response | None:
    if path_of(request).startswith("/static/"):  # the same for everyone, and the sign-in page needs them
        return None
    console: Console = request.app.state.console
    options = console.options
    own = (console.settings.console_url, options.airflow_url if console.embedded else options.viewer_url)
    if from_another_site(request.method, request.headers, own, framed=True):
        raise Notice("Refused", "The request comes from another site.", status=403)
    request.scope[ADMITTED_AS] = request.state.visitor = visitor = await console.admit(request)
    rates.take(visitor.name)
    if console.embedded and options.viewer_url:
        return await handover.answer(RequestContext(request, console, visitor))
    return None
