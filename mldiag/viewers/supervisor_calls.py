"""A call to a keeper: a line of JSON each way, on loopback, after the secret from its record."""

from __future__ import annotations

import contextlib
import hmac
import json
import socket
from collections.abc import Callable
from typing import Any, NamedTuple

from mldiag.model.errors import MLDiagError, StoreError
from mldiag.viewers.errors import ViewerError
from mldiag.viewers.instance import Instance, Process


class Gone(Exception):
    """The keeper has ended, or is ending. Its record says why."""


class Serving(NamedTuple):
    port: int
    mirror: str  # "live", "complete", or "failing" and the reason, percent-encoded
    secret: str = ""  # for the viewer's ``SECRET_HEADER``


def use(instance: Instance, reload: bool) -> Serving | None:
    """Before each request to its viewer: it counts as use. None unless it serves. Raises ViewerError."""
    with contextlib.suppress(Gone):
        if instance.active and (serving := call(instance.keeper, "use", 60, reload=reload)):
            return Serving(*serving)
    return None


def call(keeper: Process | None, verb: str, seconds: float, **arguments: Any) -> Any:
    """Raises Gone, or the StoreError or ViewerError that the keeper met."""
    if keeper is None:
        raise Gone
    try:
        with socket.create_connection(("127.0.0.1", keeper.port), seconds) as connection:
            connection.sendall(f"{keeper.secret}\n{json.dumps([verb, arguments])}\n".encode())
            with connection.makefile("rb") as lines:
                reply = json.loads(lines.readline())
    except TimeoutError:
        raise ViewerError("The instance does not answer. Stop it, and start it again.") from None
    except (OSError, ValueError):
        raise Gone from None
    if "error" in reply:
        raise (
            StoreError(reply["error"]) if reply["of_store"] else ViewerError(reply["error"], reply["output"])
        )
    return reply["result"]


def answer(connection: socket.socket, secret: str, verbs: dict[str, Callable[..., Any]]) -> None:
    with contextlib.suppress(OSError, Gone), connection, connection.makefile("rb") as lines:
        connection.settimeout(30)
        if not hmac.compare_digest(lines.readline(100).strip(), secret.encode()):
            return
        verb, arguments = json.loads(lines.readline())
        try:
            reply = {"result": verbs[verb](**arguments)}
        except MLDiagError as error:
            output = error.output if isinstance(error, ViewerError) else ""
            reply = {"error": str(error), "of_store": isinstance(error, StoreError), "output": output}
        connection.sendall(f"{json.dumps(reply)}\n".encode())
