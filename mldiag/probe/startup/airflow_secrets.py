"""Sends the agent each secret that Airflow learns in this process, as in a virtualenv task."""

from __future__ import annotations

import functools
import re
from typing import Any

from mldiag.probe.imports import when_imported
from mldiag.probe.recording.spool import share_secrets

_MASKER_MODULES = (
    "airflow.sdk._shared.secrets_masker.secrets_masker",
    "airflow._shared.secrets_masker.secrets_masker",
    "airflow.sdk.execution_time.secrets_masker",  # in Airflow 3.0
    "airflow.utils.log.secrets_masker",  # in Airflow 2
)


def watch_airflow_secrets(spool: str) -> None:
    for name in _MASKER_MODULES:
        when_imported(name, functools.partial(_watch_masker, spool))


def _watch_masker(spool: str, module: Any) -> None:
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
