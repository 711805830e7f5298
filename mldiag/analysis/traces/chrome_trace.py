"""Reads a Chrome trace one block at a time, and tolerates malformed events.

Kineto, PyTorch's profiler, formats its JSON by hand, and has written unescaped quotes, control characters and
bytes that are not UTF-8. One such event must not lose the others.
"""

from __future__ import annotations

import codecs
import contextlib
import json
import re
from collections.abc import Iterator
from typing import IO, Any

from mldiag.analysis.traces.errors import TraceError

_BLOCK_BYTES = 1 << 18
_LONGEST_EVENT = 1 << 23
_DECODER = json.JSONDecoder(strict=False)
# A PyTorch without Kineto writes the bare list.
_START_OF_EVENTS = re.compile(r'"traceEvents"\s*:\s*\[|\A\[(?=\{"name")')
_BETWEEN_EVENTS = re.compile(r'\}\s*,\s*(?=\{\s*"(?:ph|name|cat|pid|ts|args)"\s*:)')
_TEXT_FIELD = re.compile(r'"(ph|cat|name)"\s*:\s*"(.*?)"\s*,\s*(?="(?:ph|cat|name|pid|ts|s)"\s*:)', re.DOTALL)
_NUMBER_FIELD = re.compile(r'"(pid|tid|ts|dur|External id|correlation)"\s*:\s*(-?\d{1,19}(?:\.\d+)?)\s*[,}]')


class ChromeTrace:
    """A streaming reader of one trace file. Raises TraceError if the file is not a Chrome trace."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._text = file, codecs.getincrementaldecoder("utf-8")(errors="replace")
        head = ""
        while not (start := _START_OF_EVENTS.search(head)):
            if len(head) > _LONGEST_EVENT or (block := self._read()) is None:
                raise TraceError("it is not a Chrome trace")
            head += block
        self._head, self._rest = head[: start.start()], head[start.end() :]

    def header_value(self, name: str) -> Any:
        """Returns a top-level value that comes before the events, or None."""
        found = re.search(rf'"{re.escape(name)}"\s*:\s*', self._head)
        with contextlib.suppress(ValueError, RecursionError):
            return found and _DECODER.raw_decode(self._head, found.end())[0]
        return None

    def events(self) -> Iterator[dict[str, Any]]:
        rest = self._rest
        while True:
            if last := _last_separator(rest):
                yield from _parse_events(rest[: last.start() + 1])
                rest = rest[last.end() :]
            elif len(rest) > _LONGEST_EVENT:
                yield _salvage(rest[:_BLOCK_BYTES])
                rest = rest[-_BLOCK_BYTES:]
            if (block := self._read()) is None:
                break
            rest += block
        yield _parse_event(rest)

    def _read(self) -> str | None:
        data = self._file.read(_BLOCK_BYTES)
        return self._text.decode(data) if data else None


def _last_separator(text: str) -> re.Match[str] | None:
    for start in (max(0, len(text) - 4096), 0):
        if gaps := list(_BETWEEN_EVENTS.finditer(text, start)):
            return gaps[-1]
    return None


def _parse_events(text: str) -> list[dict[str, Any]]:
    try:
        return [event for event in _DECODER.decode(f"[{text}]") if type(event) is dict]
    except (ValueError, RecursionError):
        return [_parse_event(f"{piece}}}") for piece in _BETWEEN_EVENTS.split(text)]


def _parse_event(text: str) -> dict[str, Any]:
    """Parses the event at the start of the text, and ignores what follows it."""
    try:
        event = _DECODER.raw_decode(text.lstrip())[0]
    except (ValueError, RecursionError):
        event = None
    return event if type(event) is dict else _salvage(text)


def _salvage(text: str) -> dict[str, Any]:
    """Recovers the name, thread and times of an event that is not valid JSON. Most arguments are lost."""
    numbers = {
        name: float(value) if "." in value else int(value)
        for name, value in reversed(_NUMBER_FIELD.findall(text))
    }
    arguments = {name: numbers.pop(name) for name in ("External id", "correlation") if name in numbers}
    return {**dict(reversed(_TEXT_FIELD.findall(text[:_BLOCK_BYTES]))), **numbers, "args": arguments}
