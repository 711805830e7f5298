"""The detached process that gives an instance its own address, for ``mldiag tensorboard start``.

It runs the console app, restricted to that instance and to the user who started it, and exits with it.
"""

from __future__ import annotations

import dataclasses
import functools
import os
import socket
import threading
import time
from pathlib import Path
from urllib.parse import quote

from starlette.types import ASGIApp, Receive, Scope, Send

from mldiag.console.app import create_app
from mldiag.console.auth.origins import HostCheckMiddleware
from mldiag.console.auth.peers import OwnerCheck
from mldiag.console.rendering import redirect
from mldiag.console.server import run_app
from mldiag.console.viewer_proxy.client import text_response
from mldiag.settings import ConsoleSettings, Settings
from mldiag.store.formats.field_types import build
from mldiag.viewers.detached import read_config
from mldiag.viewers.instance import Instance
from mldiag.viewers.registry import InstanceRegistry

_NOT_YOURS = (
    "Refused: only the user who started this TensorBoard may open it here. `mldiag serve` can share it."
)
_HOW_TO_RESTART = "`mldiag tensorboard start` starts it again."


def main() -> None:
    config, owner = read_config(), OwnerCheck()
    registry = InstanceRegistry(Path(config["registry"]))

    def running() -> Instance | None:
        found = registry.find(*config["key"])
        return (
            found if found and found.active and found.server and found.server.mark == config["mark"] else None
        )

    def exit_with_instance() -> None:
        while running():
            time.sleep(0.5)
        os._exit(0)

    @functools.cache
    def console(stores: frozenset[str]) -> ASGIApp:
        """A later click may add a store to the instance, under settings that this process has not seen."""
        settings = build(Settings, config["settings"])
        settings = dataclasses.replace(settings, allowed_stores=(*settings.allowed_stores, *stores))
        return create_app(settings, build(ConsoleSettings, config["options"]))

    async def restricted(scope: Scope, receive: Receive, send: Send) -> None:
        app: ASGIApp
        if not await owner.is_owner(scope):
            app = text_response(_NOT_YOURS, 403)
        elif (instance := running()) is None:
            app = text_response(
                f"TensorBoard is not running. {_HOW_TO_RESTART}", 410, f"stopped {quote(_HOW_TO_RESTART)}"
            )
        elif scope["path"] in ("/", f"/{instance.address}".rstrip("/")):
            app = redirect(f"/{instance.address}")
        elif scope["path"].startswith((f"/{instance.address}", "/static/")):
            app = console(frozenset(instance.stores))
        else:
            app = text_response("Not Found", 404)
        await app(scope, receive, send)

    with registry.locked():  # the starting process holds the lock until it has written the record
        threading.Thread(target=exit_with_instance, daemon=True).start()
    run_app(HostCheckMiddleware(restricted, None), socket.socket(fileno=config["listener"]), lifespan="off")
