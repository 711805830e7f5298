"""The protocol for calling a supervisor: its secret, then one line of JSON each way, over loopback."""

from __future__ import annotations

import contextlib
import hmac
import json
import socket
from collections.abc import Callable
from typing import Any, NamedTuple

from mldiag.model.errors import MLDiagError, StoreError
from mldiag.viewers.errors import ViewerError
from mldiag.viewers.instance import DetachedProcess, Instance


class SupervisorGone(Exception):
    """The supervisor has ended, or is ending. The instance's record says why."""


class ViewerEndpoint(NamedTuple):
    """Where to send a request for a viewer, and the state of its mirrors."""

    port: int
    mirror: str  # "live", "complete", or "failing" and the reason, percent-encoded
    secret: str = ""  # for the viewer's ``SECRET_HEADER``


def endpoint_of(instance: Instance, reload: bool) -> ViewerEndpoint | None:
    """Returns the endpoint if the viewer is serving, and resets its idle timer. Raises ViewerError."""
    with contextlib.suppress(SupervisorGone):
        if instance.active and (endpoint := call(instance.supervisor, "use", 60, reload=reload)):
            return ViewerEndpoint(*endpoint)
    return None


def call(supervisor: DetachedProcess | None, method: str, seconds: float, **arguments: Any) -> Any:
    """Calls a supervisor. Raises SupervisorGone, or the StoreError or ViewerError raised there."""
    if supervisor is None:
        raise SupervisorGone
    try:
        with socket.create_connection(("127.0.0.1", supervisor.port), seconds) as connection:
            connection.sendall(f"{supervisor.secret}\n{json.dumps([method, arguments])}\n".encode())
            with connection.makefile("rb") as lines:
                reply = json.loads(lines.readline())
    except TimeoutError:
        raise ViewerError("The instance does not answer. Stop it, and start it again.") from None
    except (OSError, ValueError):
        raise SupervisorGone from None
    if "error" in reply:
        raise (
            StoreError(reply["error"]) if reply["of_store"] else ViewerError(reply["error"], reply["output"])
        )
    return reply["result"]


def handle_call(connection: socket.socket, secret: str, handlers: dict[str, Callable[..., Any]]) -> None:
    with contextlib.suppress(OSError, SupervisorGone), connection, connection.makefile("rb") as lines:
        connection.settimeout(30)
        if not hmac.compare_digest(lines.readline(100).strip(), secret.encode()):
            return
        method, arguments = json.loads(lines.readline())
        try:
            reply = {"result": handlers[method](**arguments)}
        except MLDiagError as error:
            output = error.output if isinstance(error, ViewerError) else ""
            reply = {"error": str(error), "of_store": isinstance(error, StoreError), "output": output}
        connection.sendall(f"{json.dumps(reply)}\n".encode())
