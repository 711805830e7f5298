"""Every reach past Airflow's public interface. There is no public way to read what it masks."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator
from typing import Any

from airflow.sdk._shared.secrets_masker import _secrets_masker


def known_secrets() -> list[str]:
    return [re.sub(r"\\(.)", r"\1", pattern, flags=re.DOTALL) for pattern in list(_secrets_masker().patterns)]


def redacted(config: dict[str, Any]) -> dict[str, Any]:
    """Also masks by the key names that this Airflow is configured to hide."""
    result = _secrets_masker().redact(config)
    return result if isinstance(result, dict) else config


@contextlib.contextmanager
def watching_secrets(tell: Callable[[list[str]], None]) -> Iterator[None]:
    """Tells of a secret that a task fetches while it runs, before the task can print it."""
    masker = _secrets_masker()
    add_mask, told = masker.add_mask, set(known_secrets())

    def add_and_tell(*arguments: Any, **keywords: Any) -> None:
        add_mask(*arguments, **keywords)
        if new := set(known_secrets()) - told:
            told.update(new)
            tell(list(new))

    vars(masker)["add_mask"] = add_and_tell
    try:
        yield
    finally:
        vars(masker).pop("add_mask", None)
