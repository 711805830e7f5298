"""Masks, as they are read, the secrets that format 1 let into a store. Its files are not changed."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from mldiag.model.secrets import Masker, StreamMasker

FIRST_FULLY_MASKED_FORMAT = 2


def masked_log(entries: Iterable[tuple[float, str, str]]) -> Iterator[tuple[float, str, str]]:
    """A chunk's entries, each a time, a stream and text. Every line stays in its place."""
    masker = Masker()
    streams: dict[str, StreamMasker] = {}
    for at, stream, text in entries:
        if stream not in streams:
            streams[stream] = masker.stream()
        yield at, stream, streams[stream].text(str(text))


def mask_record(fields: dict[str, Any]) -> tuple[str, ...]:
    """For the decoded JSON of an info or a status. Returns the secrets that its config and command held."""
    masker = Masker()
    masker.learn_config(fields.get("config"))
    if isinstance(environment := fields.get("environment"), dict):
        masker.learn_config(environment.get("command"))
    for name in ("config", "stacks", "cloud_job", "outcome", "verdict"):
        if fields.get(name):
            fields[name] = masker.data(fields[name])
    if isinstance(environment, dict):
        # Packages have names such as secretstorage.
        environment.update(masker.data({key: item for key, item in environment.items() if key != "packages"}))
    for event in fields.get("events", ()):
        event["message"] = masker.text(event["message"])
    return masker.values
