"""The console as an ASGI app."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from fastapi import FastAPI, Response
from starlette.staticfiles import StaticFiles

from mldiag.console import api, errors, pages
from mldiag.console.auth.gate import Gate
from mldiag.console.auth.principals import Admission, admit_everyone
from mldiag.console.request_context import ADMITTED
from mldiag.console.state import Console
from mldiag.console.viewer_proxy import launches, proxy
from mldiag.settings import ConsoleSettings, Settings


def create_app(
    settings: Settings,
    options: ConsoleSettings | None = None,
    admit: Admission = admit_everyone,
    embedded: bool = False,
) -> FastAPI:
    console = Console(settings, options or ConsoleSettings(), admit, embedded)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await console.close()

    # Its redirects for a slash are absolute, and so wrong behind a proxy.
    app = FastAPI(lifespan=lifespan, openapi_url=None, redirect_slashes=False, dependencies=[ADMITTED])
    app.state.console = console
    app.add_middleware(Gate)
    for router in api.ROUTERS:
        app.include_router(router, prefix=api.PREFIX, responses=errors.API_RESPONSES)
    for router in (*pages.ROUTERS, launches.router, proxy.router):
        app.include_router(router, include_in_schema=False)
    app.mount("/static", _Assets(packages=[("mldiag.console", "static")]))
    errors.explain_in(app)
    return app


class _Assets(StaticFiles):
    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        # Modules import each other by bare file name, so an upgrade must not meet a cached one.
        response.headers["Cache-Control"] = "no-cache"
        return response
