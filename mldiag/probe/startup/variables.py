"""Watches the environment from an interpreter's start, when importing the masker would take too long."""

from __future__ import annotations

import os

from mldiag.model.secret_hints import may_hold_secret, names_something_public
from mldiag.model.spool_files import SECRETS_PIPE
from mldiag.probe.safety import hide_frame, raised_by_signal_handler
from mldiag.probe.startup.process_start import json_text

TYPE_CHECKING = False  # every interpreter of a job imports this file, and typing is slow to import
if TYPE_CHECKING:
    from typing import Any, Callable, Mapping

WHOLE_PIPE_WRITE = 4096  # a longer one could interleave with another process's

_listeners: list[Callable[[Mapping[str, str]], None]] = []


def on_assignment(listener: Callable[[Mapping[str, str]], None]) -> None:
    """Passes each variable that is set from now on to ``listener``, and no longer to an earlier one."""
    if not _listeners:
        _wrap_assignment()
    _listeners[:] = [listener]


def _wrap_assignment() -> None:
    """Wraps ``os.environ``'s assignment, which ``update``, ``setdefault`` and ``os.environb`` also use."""
    environment: Any = type(os.environ)
    real = environment.__setitem__
    if environment.__module__ != "os":  # the script has put something else there
        return

    def assign(self: Any, key: Any, value: Any) -> None:
        try:
            real(self, key, value)
        except BaseException as error:
            hide_frame(error)
            raise
        _listeners[0]({os.fsdecode(key): os.fsdecode(value)})

    environment.__setitem__ = named_as(real, assign)


def named_as(real: Any, wrapper: Any) -> Any:
    """Does what ``functools.wraps`` does, which is slow to import."""
    for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(wrapper, attribute, getattr(real, attribute, ""))
    wrapper.__wrapped__ = real
    return wrapper


def suspects_among(variables: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in variables.items() if may_hold_secret(name, value)}


def send_to_agent(spool: str, suspects: Mapping[str, str], environment: Mapping[str, str]) -> bool:
    """Lets the agent judge variables that may hold secrets. Returns False if it could not send them all.

    They go through a named pipe, and so never touch the disk.
    """
    public = {name: value for name, value in environment.items() if names_something_public(name)}
    parts = {name: value.replace(":", "/").split("/") for name, value in public.items()}
    lines = []
    for name, value in suspects.items():
        # A password that is also the name of a user or a database is not masked everywhere.
        sent = {
            other: public[other] for other in public if any(part and part in value for part in parts[other])
        }
        fields = (f"{json_text(key)}: {json_text(item)}" for key, item in {**sent, name: value}.items())
        lines.append(('{"variables": {' + ", ".join(fields) + "}}\n").encode(errors="surrogatepass"))
    if max(map(len, lines)) > WHOLE_PIPE_WRITE:
        return False
    try:
        pipe = os.open(os.path.join(spool, SECRETS_PIPE), os.O_RDWR | os.O_NONBLOCK)
        try:
            if sum(map(len, lines)) <= WHOLE_PIPE_WRITE:  # each write wakes the agent
                lines = [b"".join(lines)]
            for line in lines:
                os.write(pipe, line)
        finally:
            os.close(pipe)
    except BlockingIOError:
        return False
    except OSError as error:  # the run has ended, or its file system has no named pipes
        if raised_by_signal_handler(error):
            raise
    return True
