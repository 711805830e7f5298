"""Reads the secrets that Airflow masks, so that mldiag masks them too. Airflow has no public API for it."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from airflow_provider_mldiag.version_compat import secrets_masker
from mldiag.job import Job
from mldiag.model.secrets import MASK, Masker


def known_secrets() -> list[str]:
    """Return the secrets that Airflow knows so far. It keeps them as escaped regular expressions."""
    return [re.sub(r"\\(.)", r"\1", pattern, flags=re.DOTALL) for pattern in list(secrets_masker().patterns)]


def secrets_for_remote(job: Job) -> list[str]:
    """Add the secrets in a job's inputs. A remote agent gets those masked, but a template may use them."""
    masker = Masker()
    masker.learn_config(job.inputs)
    return list({*known_secrets(), *masker.values})


def redacted(config: dict[str, Any]) -> dict[str, Any]:
    """Mask a config as Airflow would, which includes the key names that it is configured to hide."""
    result = secrets_masker().redact(config)
    return result if isinstance(result, dict) else config


def redacted_text(text: str) -> str:
    """Mask the secrets that Airflow or mldiag would mask in a log."""
    masker = Masker()
    masker.learn_environment(os.environ)
    return masker.text(str(secrets_masker().redact(text)))


def without_hidden_keys(values: Any) -> Any:
    """Mask the text under each key that Airflow is configured to hide, and that mldiag would show.

    What mldiag masks itself stays, so that it learns the value and masks it in the log too. Airflow also
    hides names such as ``tokenizer`` and ``eos_token``; there, mldiag's own rules decide.
    """
    if isinstance(values, list):
        return [without_hidden_keys(item) for item in values]
    if not isinstance(values, dict):
        return values
    return {key: MASK if _is_hidden(key, item) else without_hidden_keys(item) for key, item in values.items()}


def _is_hidden(key: str, value: Any) -> bool:
    if not isinstance(value, (str, list, dict)) or Masker().data({key: value}) == {key: MASK}:
        return False
    return bool(secrets_masker().redact("-", re.sub(r"token(?=[a-z]|$)", "", key.lower())) != "-")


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
