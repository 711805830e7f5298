"""Prepares a Python process that starts inside a run, before its own code does."""

from __future__ import annotations

import atexit
import os
import sys

from mldiag.model.spool_files import EXITS_FILE
from mldiag.probe.safety import suppress
from mldiag.probe.startup.output import buffer_by_line

TYPE_CHECKING = False  # every interpreter of a job imports this file, and typing is slow to import
if TYPE_CHECKING:
    from mldiag.probe.startup.first_stage import FirstStage

_JSON_ESCAPES = {code: f"\\u{code:04x}" for code in (*range(32), ord('"'), ord("\\"))}

first_stage: FirstStage | None = None  # set if the process was attached as it started


def prepare(spool: str) -> None:
    """Runs as the interpreter starts or, if the job has replaced PYTHONPATH, when mldiag is imported."""
    buffer_by_line(spool)
    atexit.register(_note_exit, spool)


def first_stage_in(spool: str) -> FirstStage | None:
    """Returns what the process noted before it loaded the probe, if that was in this spool's run."""
    return first_stage if first_stage and first_stage.spool == spool else None


def json_text(text: str) -> str:
    """Returns a JSON string. The ``json`` module takes as long to import as Python takes to start."""
    return f'"{text.translate(_JSON_ESCAPES)}"'


def _note_exit(spool: str) -> None:
    """Notes how the process ended. If it outlives its launcher, nobody can read its exit code."""
    error = getattr(sys, "last_value", None)
    # Only the exception's type: its text may hold a secret, and is in the log.
    line = f"[{os.getpid()}, {json_text(type(error).__name__) if error else 'null'}]\n"
    with suppress(OSError), open(os.path.join(spool, EXITS_FILE), "ab") as file:
        file.write(line.encode(errors="replace"))
