"""Prepares a Python process that starts inside a run, before its own code does."""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import os
import re
import sys
from typing import Any

from mldiag.probe.imports import when_imported
from mldiag.probe.recording.spool import share_secrets
from mldiag.probe.startup.output import buffer_by_line

EXITS_FILE = "exits.jsonl"  # in the spool: a line of [pid, error or null] for each orderly exit
_AIRFLOW_MASKER_MODULES = (
    "airflow.sdk._shared.secrets_masker.secrets_masker",
    "airflow._shared.secrets_masker.secrets_masker",
    "airflow.sdk.execution_time.secrets_masker",  # in Airflow 3.0
    "airflow.utils.log.secrets_masker",  # in Airflow 2
)


@functools.lru_cache(maxsize=None)
def prepare(spool: str) -> None:
    """Runs as the interpreter starts or, if the job has replaced PYTHONPATH, when mldiag is imported."""
    buffer_by_line(spool)
    for name in _AIRFLOW_MASKER_MODULES:
        when_imported(name, functools.partial(_watch_airflow_secrets, spool))
    atexit.register(_note_exit, spool)


def _note_exit(spool: str) -> None:
    """Notes how the process ended. If it outlives its launcher, nobody can read its exit code."""
    error = getattr(sys, "last_value", None)
    # Only the exception's type: its text may hold a secret, and is in the log.
    line = json.dumps([os.getpid(), type(error).__name__ if error else None])
    with contextlib.suppress(OSError), open(os.path.join(spool, EXITS_FILE), "a") as file:
        file.write(line + "\n")


def _watch_airflow_secrets(spool: str, module: Any) -> None:
    """Sends the agent each secret that Airflow learns in this process, as in a virtualenv task."""
    kind: Any = vars(module).get("SecretsMasker")
    if getattr(kind, "__module__", None) != module.__name__ or not hasattr(kind, "add_mask"):
        return  # in this version the class lives elsewhere
    real = kind.add_mask
    shared: set[str] = set()

    @functools.wraps(real)
    def add_mask(self: Any, *arguments: Any, **keywords: Any) -> Any:
        result = real(self, *arguments, **keywords)
        new = set(getattr(self, "patterns", ())) - shared
        if new:
            shared.update(new)
            share_secrets(spool, [re.sub(r"\\(.)", r"\1", pattern, flags=re.DOTALL) for pattern in new])
        return result

    kind.add_mask = add_mask
