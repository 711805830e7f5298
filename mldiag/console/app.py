"""The console as an ASGI app. It checks nobody: whoever serves it puts a guard in front."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.staticfiles import StaticFiles

from mldiag.console.launches import Launches
from mldiag.console.pages import Pages
from mldiag.console.patience import Patience
from mldiag.console.proxy import Proxy
from mldiag.console.rendering import Notice, respond
from mldiag.model.errors import StoreError
from mldiag.settings import Settings
from mldiag.viewers.backend import ViewerError
from mldiag.viewers.pool import Limits, Pool


def create_app(settings: Settings, limits: Limits | None = None) -> FastAPI:
    pool, patience = Pool(settings, limits or Limits()), Patience()
    pages, launches = Pages(settings, patience), Launches(settings, pool, patience)
    proxy = Proxy(pool, launches)

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        try:
            yield
        finally:
            pool.close()
            await proxy.close()

    # Its redirects for a slash are absolute, and so wrong behind a proxy.
    app = FastAPI(lifespan=lifespan, openapi_url=None, redirect_slashes=False)
    app.add_route("/", pages.runs)
    app.add_route("/runs/{run}", pages.run)
    app.add_route("/runs/{run}/tensorboard", launches.tensorboard)
    app.add_route("/runs/{run}/profiles", launches.profiles)
    app.add_route("/viewers/{backend}/{run}/{path:path}", proxy.forward, methods=["GET", "POST"])
    app.mount("/static", StaticFiles(packages=[("mldiag.console", "static")]))
    for kind in (Notice, StoreError, ViewerError, HTTPException):
        app.add_exception_handler(kind, _explain)
    return app


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, StoreError):
        error = Notice("The store cannot be read", str(error), status=502, refresh=15)
    elif isinstance(error, ViewerError):
        error = Notice("The viewer did not start", str(error), status=502, output=error.output)
    elif isinstance(error, HTTPException):
        error = Notice(error.detail, "The console has no such page.", status=error.status_code)
    assert isinstance(error, Notice)
    return respond(request, "notice.html", {"notice": error}, error.status, error.refresh)
