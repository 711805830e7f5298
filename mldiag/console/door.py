"""Serves one instance to its owner without a console, for ``mldiag tensorboard start``. It ends with it."""

from __future__ import annotations

import os
import socket
import threading
import time
from pathlib import Path
from urllib.parse import quote

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from mldiag.console.auth.guard import Guard
from mldiag.console.auth.peers import Owner
from mldiag.console.viewer_proxy import relay
from mldiag.viewers.backends import BACKENDS
from mldiag.viewers.detached import read_order
from mldiag.viewers.errors import ViewerError
from mldiag.viewers.instance import Instance
from mldiag.viewers.registry import Registry
from mldiag.viewers.supervisor_calls import use


def main() -> None:
    order = read_order()
    registry = Registry(Path(order["registry"]))

    def running() -> Instance | None:
        instance = registry.find(*order["key"])
        ours = instance and instance.active and instance.door and instance.door.mark == order["mark"]
        return instance if ours else None

    def end_with_it() -> None:
        while running():
            time.sleep(0.5)
        os._exit(0)

    with registry.locked():  # whoever started us holds it until the record is written
        instance = running()
    if instance:
        threading.Thread(target=end_with_it, daemon=True).start()
        app = Guard(_for_the_owner(_app(instance)), None)
        config = uvicorn.Config(app, log_level="warning", lifespan="off", ws="none", proxy_headers=False)
        uvicorn.Server(config).run([socket.socket(fileno=order["listener"])])


def _for_the_owner(app: ASGIApp) -> ASGIApp:
    owner = Owner()
    why = "Refused: only the user who started this TensorBoard may open it here. `mldiag serve` can share it."

    async def checked(scope: Scope, receive: Receive, send: Send) -> None:
        await (app if await owner.sent(scope) else relay.plainly(why, 403))(scope, receive, send)

    return checked


def _app(instance: Instance) -> Starlette:
    backend, onward = BACKENDS[instance.backend], relay.Relay(embedded=False)

    async def front(_: Request) -> Response:
        return RedirectResponse(f"/{instance.address}", 302)

    async def forward(request: Request) -> Response:
        admitted = await relay.check(request, backend, request.path_params["path"])
        if isinstance(admitted, Response):
            return admitted
        try:
            if serving := await run_in_threadpool(use, instance, admitted.is_a_reload):
                return await onward.forward(admitted, serving)
        except ViewerError as error:
            return relay.plainly(str(error), 502)
        why = "`mldiag tensorboard start` starts it again."
        return relay.plainly(f"{backend.title} is not running. {why}", 410, f"stopped {quote(why)}")

    return Starlette(
        routes=[
            Route("/", front),
            Route(f"/{instance.address}{{path:path}}", forward, methods=["GET", "POST"]),
            Mount("/static", StaticFiles(packages=[("mldiag.console", "static")])),
        ]
    )
