"""Masks the secrets that format 1 stored, as its files are read. The files themselves are not changed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from mldiag.model.secrets import Masker, StreamMasker

FIRST_FULLY_MASKED_FORMAT = 2


def masked_log(entries: Iterable[tuple[float, str, str]]) -> Iterator[tuple[float, str, str]]:
    """Masks a chunk's log entries (time, stream, text), without adding or removing a line."""
    streams: dict[str, StreamMasker] = defaultdict(Masker().stream)
    for at, stream, text in entries:
        yield at, stream, streams[stream].text(str(text))


def mask_record(fields: dict[str, Any]) -> tuple[str, ...]:
    """Masks the JSON of an info or a status in place. Returns the secrets in its config and command."""
    masker = Masker()
    masker.learn_config(fields.get("config"))
    if isinstance(environment := fields.get("environment"), dict):
        masker.learn_config(environment.get("command"))
    for name in ("config", "stacks", "cloud_job", "outcome", "verdict"):
        if fields.get(name):
            fields[name] = masker.data(fields[name])
    if isinstance(environment, dict):
        # Packages are skipped, because some have names such as secretstorage.
        environment.update(masker.data({key: item for key, item in environment.items() if key != "packages"}))
    for event in fields.get("events", ()):
        event["message"] = masker.text(event["message"])
    return masker.values
