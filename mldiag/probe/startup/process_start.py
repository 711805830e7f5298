"""Prepares a Python process that starts inside a run, before its own code does."""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import os
import sys

from mldiag.probe.recording.spool import SpoolWriter
from mldiag.probe.startup.airflow_secrets import watch_airflow
from mldiag.probe.startup.output import buffer_by_line

EXITS_FILE = "exits.jsonl"  # in the spool: a line of [pid, error or null] for each orderly exit


@functools.lru_cache(maxsize=None)
def prepare(spool: str) -> None:
    """Called as the interpreter starts or, if the job has replaced PYTHONPATH, as mldiag is imported."""
    buffer_by_line(spool)
    watch_airflow(SpoolWriter(spool, int).share_secrets)
    atexit.register(_note_exit, spool)


def _note_exit(spool: str) -> None:
    """For a process that outlives its launcher, whose exit code nobody waits for."""
    error = getattr(sys, "last_value", None)
    # The exception's kind alone: its text may hold a secret, and is in the log.
    line = json.dumps([os.getpid(), type(error).__name__ if error else None])
    with contextlib.suppress(OSError), open(os.path.join(spool, EXITS_FILE), "a") as file:
        file.write(line + "\n")
