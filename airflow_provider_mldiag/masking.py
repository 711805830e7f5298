"""Reads the secrets that Airflow masks, so that mldiag masks them too. Airflow has no public API for it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

from airflow_provider_mldiag.version_compat import secrets_masker


def known_secrets() -> list[str]:
    """Return the secrets that Airflow knows so far. It keeps them as escaped regular expressions."""
    return [re.sub(r"\\(.)", r"\1", pattern, flags=re.DOTALL) for pattern in list(secrets_masker().patterns)]


def redacted(config: dict[str, Any]) -> dict[str, Any]:
    """Mask a config as Airflow would, which includes the key names that it is configured to hide."""
    result = secrets_masker().redact(config)
    return result if isinstance(result, dict) else config


@contextlib.contextmanager
def watching_secrets(report: Callable[[list[str]], None]) -> Iterator[None]:
    """Report each secret that the task fetches while it runs, before the task can print it."""
    masker = secrets_masker()
    add_mask, reported = masker.add_mask, set(known_secrets())

    def add_and_report(*arguments: Any, **keywords: Any) -> None:
        add_mask(*arguments, **keywords)
        if new := set(known_secrets()) - reported:
            reported.update(new)
            report(list(new))

    vars(masker)["add_mask"] = add_and_report
    try:
        yield
    finally:
        vars(masker).pop("add_mask", None)
