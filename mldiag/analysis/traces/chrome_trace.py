"""Reads a Chrome trace one block at a time, and tolerates malformed events.

Kineto, PyTorch's profiler, formats its JSON by hand, and has written unescaped quotes, control characters and
bytes that are not UTF-8. One such event must not lose the others.
"""

from __future__ import annotations

import codecs
import contextlib
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from mldiag.analysis.traces.errors import NotATraceError, TraceError

_BLOCK_BYTES = 1 << 17
_LONGEST_EVENT = 1 << 23
_DECODER = json.JSONDecoder(strict=False)
# A PyTorch without Kineto writes the bare list.
_START_OF_EVENTS = re.compile(r'"traceEvents"\s*:\s*\[|\A\[(?=\{"name")')
_BETWEEN_EVENTS = re.compile(r'\}\s*,\s*(?=\{\s*"(?:ph|name|cat|pid|ts|args)"\s*:)')
_END_OF_EVENTS = re.compile(r"(\A|\})[\s,]*\]")
_GZIP_MAGIC, _GZIP_FORMAT = b"\x1f\x8b", zlib.MAX_WBITS | 16
_TEXT_FIELD = re.compile(r'"(ph|cat|name)"\s*:\s*"(.*?)"\s*,\s*(?="(?:ph|cat|name|pid|ts|s)"\s*:)', re.DOTALL)
_NUMBER_FIELD = re.compile(r'"(pid|tid|ts|dur|External id|correlation)"\s*:\s*(-?\d{1,19}(?:\.\d+)?)\s*[,}]')


class ChromeTrace:
    """A streaming reader of one trace file, which may be gzipped. Raises TraceError or OSError."""

    def __init__(self, file: IO[bytes]) -> None:
        self._data, self._text = _blocks_of(file), codecs.getincrementaldecoder("utf-8")(errors="replace")
        head = ""
        while not (start := _START_OF_EVENTS.search(head)):
            if len(head) > _LONGEST_EVENT or (block := self._read()) is None:
                raise NotATraceError("it is not a Chrome trace" if head else "it is empty")
            head += block
        self._head, self._rest, self._tail = head[: start.start()], head[start.end() :], ""

    @property
    def is_whole(self) -> bool:
        """Whether the file goes on to its proper end. It is known once the events have been read."""
        return self._tail.rstrip().endswith(("]", "}"))

    def value(self, name: str) -> Any:
        """Returns a top-level value, or None. One that follows the events is known once they are read."""
        for text in (self._head, self._tail):
            if found := re.search(rf'"{re.escape(name)}"\s*:\s*', text):
                with contextlib.suppress(ValueError, RecursionError):
                    return _DECODER.raw_decode(text, found.end())[0]
        return None

    def blocks(self) -> Iterator[list[Any]]:
        """Yields the events, some hundreds at a time. In a damaged file, one may be any JSON value."""
        rest = self._rest
        while True:
            if last := _last_separator(rest):
                yield _parse_events(rest[: last.start() + 1])
                rest = rest[last.end() :]
            elif len(rest) > _LONGEST_EVENT:
                yield [_salvage(rest[:_BLOCK_BYTES])]
                rest = rest[-_BLOCK_BYTES:]
            if (block := self._read()) is None:
                break
            rest += block
        if end := _END_OF_EVENTS.search(rest):
            self._tail = rest[end.end() - 1 :]
        yield [_parse_event(rest)]

    def _read(self) -> str | None:
        data = next(self._data, None)
        return None if data is None else self._text.decode(data)


@contextlib.contextmanager
def open_chrome_trace(path: Path) -> Iterator[ChromeTrace]:
    with path.open("rb") as file:
        start = file.peek(len(_GZIP_MAGIC)).lstrip()
        if path.suffix == ".gz" and start and not start.startswith((_GZIP_MAGIC, b"{", b"[")):
            raise TraceError("it is damaged (it is not gzipped)")
        yield ChromeTrace(file)


def _blocks_of(file: IO[bytes]) -> Iterator[bytes]:
    """Yields a file's contents. It unpacks them itself, since the gzip module takes half as long again."""
    data = file.read(_BLOCK_BYTES)
    if not data.startswith(_GZIP_MAGIC):
        while data:
            yield data
            data = file.read(_BLOCK_BYTES)
    while data.startswith(_GZIP_MAGIC):  # a file may have several members
        member = zlib.decompressobj(_GZIP_FORMAT)
        while not member.eof:
            data = data or file.read(_BLOCK_BYTES // 4)
            try:
                block = member.decompress(data, _BLOCK_BYTES)
            except zlib.error as error:
                raise TraceError(f"it is damaged ({error})") from None
            if not (data or block):
                raise TraceError("it is cut short")
            yield block
            data = member.unconsumed_tail
        data = member.unused_data + file.read(len(_GZIP_MAGIC))


def _last_separator(text: str) -> re.Match[str] | None:
    for start in (max(0, len(text) - 1024), max(0, len(text) - 16384), 0):
        if gaps := list(_BETWEEN_EVENTS.finditer(text, start)):
            return gaps[-1]
    return None


def _parse_events(text: str) -> list[Any]:
    try:
        return _DECODER.decode(f"[{text}]")  # type: ignore[no-any-return]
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
