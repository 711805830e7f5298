"""Runs the console outside Airflow: on loopback for its owner, or on any address behind a login."""

from __future__ import annotations

import contextlib
import errno
import ipaddress
import os
import socket
from typing import Literal

import uvicorn
from starlette.types import ASGIApp

from mldiag.console.app import create_app
from mldiag.console.auth.origins import HostCheckMiddleware
from mldiag.console.auth.peers import OwnerCheck
from mldiag.console.auth.sign_in import SignIn, has_login
from mldiag.console.auth.viewer_sessions import ViewerSessionMiddleware
from mldiag.model.errors import MLDiagError, SettingError
from mldiag.settings import ConsoleSettings, Settings


def listen(host: str, port: int, options: ConsoleSettings) -> socket.socket:
    """Opens the listening socket. Raises SettingError for an address beyond loopback if no login is set."""
    family, address = _resolve(host)
    if not _is_loopback(address) and not has_login(options):
        raise SettingError(
            f"On {host} anyone who reaches this machine could read the runs, so the console needs a login. "
            "Set MLDIAG_CONSOLE_TOKEN (`openssl rand -hex 24` makes one), or MLDIAG_CONSOLE_USER_HEADER "
            "and MLDIAG_TRUSTED_PROXIES behind a proxy that signs users in."
        )
    try:
        both = address == "::" and socket.has_dualstack_ipv6()
        listener = socket.create_server((address, port), family=family, dualstack_ipv6=both)
    except OSError as error:
        if error.errno == errno.EADDRNOTAVAIL:
            raise SettingError(f"{host} is not an address of this machine. Correct --host.") from None
        if error.errno == errno.EADDRINUSE:
            problem = f"Port {port} is in use, perhaps by another `mldiag serve`"
        else:
            problem = f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}"
        raise MLDiagError(f"{problem}. Choose another with --port.") from None
    # Connections inherit it. Without it, a small answer waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    if ipaddress.ip_address(address).is_unspecified:
        return f"http://{socket.gethostname()}:{port}"
    return f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"


def standalone_app(
    settings: Settings, options: ConsoleSettings, address: str = "127.0.0.1", owner: OwnerCheck | None = None
) -> ASGIApp:
    """Builds the console to serve on ``address``. If no login is set, only ``owner`` may use it."""
    app = create_app(settings, options, SignIn(options, owner).authenticate)
    if options.viewer_secret:
        app.add_middleware(
            ViewerSessionMiddleware, secret=options.viewer_secret, seconds=options.viewer_access
        )
    # Any page can send a header, so the host name must be checked where a user header is trusted.
    any_name = not _is_loopback(address) and has_login(options) and not options.console_user_header
    return HostCheckMiddleware(app, settings.console_url, options.viewer_url, any_name=any_name)


def serve(settings: Settings, options: ConsoleSettings, listener: socket.socket) -> None:
    """Serves the console on the socket until a signal ends the process."""
    run_app(standalone_app(settings, options, listener.getsockname()[0], OwnerCheck()), listener)


def run_app(app: ASGIApp, listener: socket.socket, lifespan: Literal["on", "off"] = "on") -> None:
    config = uvicorn.Config(
        app,
        log_level="warning",
        access_log=False,  # a viewer session's token is part of the URL
        lifespan=lifespan,
        ws="none",
        proxy_headers=False,  # trusted_proxies applies to the real peer
        timeout_graceful_shutdown=2,
    )
    with contextlib.suppress(KeyboardInterrupt):
        uvicorn.Server(config).run([listener])


def _resolve(host: str) -> tuple[socket.AddressFamily, str]:
    try:
        found = socket.getaddrinfo(host.strip().strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise SettingError(
            f"--host takes an address such as 0.0.0.0, without a port, not {host!r}."
        ) from None
    family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    return family, str(address[0])


def _is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback
