"""The console on its own: on loopback for its owner, or on any address behind a login."""

from __future__ import annotations

import contextlib
import errno
import ipaddress
import os
import socket

import uvicorn
from starlette.types import ASGIApp

from mldiag.console.app import create_app
from mldiag.console.auth.guard import Guard
from mldiag.console.auth.passes import Passes
from mldiag.console.auth.peers import Owner
from mldiag.console.auth.principals import once
from mldiag.console.auth.sign_in import SignIn, has_a_login
from mldiag.model.errors import MLDiagError, SettingError
from mldiag.settings import ConsoleSettings, Settings


def listen(host: str, port: int, options: ConsoleSettings) -> socket.socket:
    family, address = _resolve(host)
    if not _is_loopback(address) and not has_a_login(options):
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


def guarded_app(
    settings: Settings, options: ConsoleSettings, address: str = "127.0.0.1", owner: Owner | None = None
) -> ASGIApp:
    """The console as it is served on ``address``. Where no login is set, it admits only ``owner``."""
    app = create_app(settings, options, once(SignIn(options, owner).admit))
    if options.viewer_secret:
        app.add_middleware(Passes, secret=options.viewer_secret, seconds=options.viewer_access)
    # Any page can send a header, so one that is believed keeps the check of the name.
    any_name = not _is_loopback(address) and has_a_login(options) and not options.console_user_header
    return Guard(app, settings.console_url, options.viewer_url, any_name=any_name)


def serve(settings: Settings, options: ConsoleSettings, listener: socket.socket) -> None:
    """Until a signal ends it."""
    config = uvicorn.Config(
        guarded_app(settings, options, listener.getsockname()[0], Owner()),
        log_level="warning",
        access_log=False,  # a pass is part of the address
        lifespan="on",
        ws="none",
        proxy_headers=False,  # trusted_proxies is about the real peer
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
