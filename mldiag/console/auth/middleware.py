"""Authenticates each request before routing, so that no route is left open by an oversight."""

from __future__ import annotations

from fastapi import Request, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from mldiag.console.auth import limits, viewer_redirect
from mldiag.console.auth.origins import is_cross_site
from mldiag.console.auth.principals import PRINCIPAL_KEY
from mldiag.console.rendering import EarlyResponse, Notice, path_of
from mldiag.console.request_context import RequestContext
from mldiag.console.state import Console
from mldiag.model.errors import MLDiagError


class AuthMiddleware:
    """Refuses cross-site, unauthenticated and excessive requests before their body is read."""

    def __init__(self, app: ASGIApp) -> None:
        self._app, self._rates = app, limits.RateLimiter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        response = None
        if scope["type"] == "http":
            request = Request(scope, receive)
            try:
                limits.check_url_length(scope)
                response = await _check_request(request, self._rates)
                if response is None and request.method not in ("GET", "HEAD"):
                    receive = await limits.buffer_body(receive)
            except EarlyResponse as early:
                response = early.response
            except (Notice, MLDiagError) as error:
                response = await error_response(request, error)
        await (response or self._app)(scope, receive, send)


async def error_response(request: Request, error: Exception) -> Response:
    """Renders an error raised in middleware, which the app's exception handlers do not see."""
    response: Response = await request.app.exception_handlers[Notice](request, error)
    if response.status_code == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response


async def _check_request(request: Request, rates: limits.RateLimiter) -> Response | None:
    """Authenticates the request. Returns a response only if the app is not to handle it."""
    if path_of(request).startswith("/static/"):  # the same for everyone, and the sign-in page needs them
        return None
    console: Console = request.app.state.console
    options = console.options
    own = (console.settings.console_url, options.airflow_url if console.embedded else options.viewer_url)
    if is_cross_site(request.method, request.headers, own, framed=True):
        raise Notice("Refused", "The request comes from another site.", status=403)
    # A viewer session has set the principal already.
    principal = request.scope.get(PRINCIPAL_KEY) or await console.authenticate(request)
    request.scope[PRINCIPAL_KEY] = principal
    rates.take(principal.name)
    if console.embedded and options.viewer_url:
        return await viewer_redirect.redirect_to_viewers(RequestContext(request, console, principal))
    return None
