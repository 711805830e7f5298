"""The console as an ASGI app."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from fastapi import FastAPI, Response
from starlette.staticfiles import StaticFiles

from mldiag.console import api, errors, pages
from mldiag.console.auth.middleware import AuthMiddleware
from mldiag.console.auth.principals import Authenticator, as_local_user
from mldiag.console.request_context import REQUIRE_CONTEXT
from mldiag.console.state import Console
from mldiag.console.viewer_proxy import launches, proxy
from mldiag.settings import ConsoleSettings, Settings


def create_app(
    settings: Settings,
    options: ConsoleSettings | None = None,
    authenticate: Authenticator = as_local_user,
    embedded: bool = False,
) -> FastAPI:
    """Builds the console.

    :param authenticate: Identifies the user of each request. The default accepts everyone.
    :param embedded: Whether it is mounted on an orchestrator's own origin.
    """
    console = Console(settings, options or ConsoleSettings(), authenticate, embedded)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await console.close()

    # FastAPI's redirects for a trailing slash are absolute, and so wrong behind a proxy.
    app = FastAPI(lifespan=lifespan, openapi_url=None, redirect_slashes=False, dependencies=[REQUIRE_CONTEXT])
    app.state.console = console
    app.add_middleware(AuthMiddleware)
    for router in api.ROUTERS:
        app.include_router(router, prefix=api.PREFIX, responses=errors.API_RESPONSES)
    for router in (*pages.ROUTERS, launches.router, proxy.router):
        app.include_router(router, include_in_schema=False)
    app.mount("/static", _Assets(packages=[("mldiag.console", "static")]))
    errors.add_error_handlers(app)
    return app


class _Assets(StaticFiles):
    """Serves the scripts and styles, and makes browsers revalidate them."""

    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        # Modules import each other by bare file name, so a cached one would break an upgrade.
        response.headers["Cache-Control"] = "no-cache"
        return response
