"""The console on its own, on loopback."""

from __future__ import annotations

import contextlib
import errno
import os
import socket

import uvicorn

from mldiag.console.app import create_app
from mldiag.console.guard import Guard
from mldiag.model.errors import MLDiagError
from mldiag.settings import ConsoleSettings, Settings


def listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            problem = f"Port {port} is in use, perhaps by another `mldiag serve`"
        else:
            problem = f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}"
        raise MLDiagError(f"{problem}. Choose another with --port.") from None
    # Connections inherit it. Without it, a small answer waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(settings: Settings, options: ConsoleSettings, listener: socket.socket) -> None:
    """Until a signal ends it."""
    config = uvicorn.Config(
        Guard(create_app(settings, options), settings.console_url),
        log_level="warning",
        lifespan="on",
        ws="none",
        proxy_headers=False,
        timeout_graceful_shutdown=2,
    )
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])
