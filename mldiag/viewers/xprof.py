"""XProf, which is also TensorBoard's Profile tab."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlencode

from mldiag.store.layout import profile_host
from mldiag.viewers.backend import Backend, run_module
from mldiag.viewers.located import LocatedAttempt

_DIALS_ANY_ADDRESS = "capture_profile"
_READ_ANY_FOLDER = ("session_path", "run_path")


def _arguments(folder: Path, port: int) -> list[str]:
    return [
        *run_module("xprof.server"),
        *(f"--logdir={folder}", "--host=127.0.0.1", f"--port={port}"),
        "--grpc_port=0",  # the default is a fixed port, which instances would share
        "--hide_capture_profile_button",
    ]


def landing(attempt: LocatedAttempt, session: str) -> str:
    """The address of a session's trace viewer, relative to the viewer."""
    first = min(attempt.traces(session), key=lambda trace: trace.capture.rank)
    host = profile_host(first.writer.host, first.capture.rank)
    query = {"run": f"{attempt.label}/{session}", "tag": "trace_viewer@", "host": host}
    return f"data/plugin/profile/?{urlencode(query)}"


def refusal(path: str, parameters: Iterable[tuple[str, str]]) -> str | None:
    """Why a request must not reach any viewer that holds XProf. Both arguments are decoded."""
    if _DIALS_ANY_ADDRESS in path:
        return f"{_DIALS_ANY_ADDRESS} would connect to any address given. Use a profile schedule instead."
    for name, value in parameters:
        if name in _READ_ANY_FOLDER and value:
            return f"{name} would read outside the run."
    return None


XPROF = Backend("xprof", "XProf", ("traces",), _arguments)
