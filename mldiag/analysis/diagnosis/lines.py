"""Recovers a log's lines as the program wrote them, without colours, prefixes and JSON wrapping."""

from __future__ import annotations

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from mldiag.model.terminal_text import ESCAPES

_MAX_MESSAGE = 4000
_MAX_PREFIXES = 12
_DEEPEST_JSON = 6
_ESCAPED_COLOURS = re.compile(r"(?:#033|\\033|\\x1b|\\u001b|\^\[|␛|\ufffd)?\[[\d;]{1,12}m(?!s\]|\])")
_TIME = (
    r"(?:(?:\d{2,4}[-/.]\d\d(?:[-/.]\d{2,4})?|(?:[A-Z][a-z]{2} ){1,2} ?\d\d?)[T, _-]{1,2})?\d\d:\d\d:\d\d"
    r"(?:[.,:]\d{1,9})?(?: ?(?:Z|[A-Z]{1,3}[ST]T|UTC|GMT|[+-]\d\d:?\d\d))?(?: \d{4}(?=\]))?"
)
_LEVEL = r"DEBUG|INFO|NOTICE|DEFAULT|WARNING|WARN|ERROR|CRITICAL|FATAL"
# Each takes one space after it, so that a traceback keeps its indentation.
_PREFIX = re.compile(
    "|".join(
        (
            r"\[(?:rank|default|worker|trainer|RANK)[ :_=]{0,2}(?P<rank1>\d{1,6})(?:/\d+)?\]:? ?",
            r"\[\d{1,6},(?P<rank2>\d{1,6})\](?:<\w{1,6}>)?: ?",  # Open MPI
            r"\[(?P<rank3>\d{1,6})\](?:<\w{1,6}>:|:)? ?",
            r" {0,5}(?P<rank4>\d{1,6}):(?: |$)",  # srun --label
            r"\((?P<source1>[^()]{0,80}(?:pid=|raylet|ip=)[^()]{0,80})\) ?",  # Ray, SkyPilot
            r"\[(?P<source2>pod/[^\] ]{1,200})\] ?",
            r"(?P<source3>[\w.-]{0,60}[a-z][\w.-]{0,60}\d) {0,20}(?::|\t| \|)(?: |$)",  # a host or replica
            r"(?P<source4>workerpool\d+-\d+) ",  # Vertex AI
            r"\[(?:base|main)\] ?",  # a container
            r"(?:stdout|stderr) [FP](?: |$)",
            r"(?P<relay>\{(?:subprocess|pod_manager|logging_mixin|ssh|docker|process_utils|sagemaker|bash"
            rf"|pod_launcher|standard_task_runner|log_reader|spark_submit)\.py:\d+\}} (?:{_LEVEL}) -)(?: |$)",
            r"\{[\w.]{1,60}:\d+\} ?",
            r'time="[^"]{1,40}" level=(?P<level4>\w+) ',  # logfmt
            rf"\[(?:{_TIME}| {{0,8}}\d+\.\d+)\]:?(?: -(?= ))? ?",
            rf"{_TIME}:?(?: [-|](?= ))?(?:[ \t]|$)",
            rf"(?:\[(?P<level1>(?i:{_LEVEL})) {{0,8}}\]:?|(?P<level2>{_LEVEL})(?: {{1,5}}[-|]|:|\b))[ \t]?",
            # glog
            r"(?P<level3>[IWEF])(?:(?:\d{4}| \d\d-\d\d) \d\d:\d\d:[\d.]+(?: +\d+)?)? [\w/.-]{1,200}:\d+\] ?",
        )
    )
)
_LEVEL_WITHIN = re.compile(
    r"\b(DEBUG|INFO|(?<!NCCL )WARN|(?i:warning)|[A-Z]\w+Warning|ERROR|CRITICAL|FATAL)\b"
    r"|^\[([IWEF])\d* |^\s*(Normal) +\w+ "  # the last is an event of Kubernetes
)
_SECTION = re.compile(
    r"(?:==> (.{1,300}) <=="
    r"|[-=*#]{2,80} ?(.{0,80}(?:rank|node|worker|host)\D{0,3}\d.{0,99}))$"
)
_JSON_FIELD = re.compile(r'\s{0,40}"(?:textPayload|message|log)": ?(".*"),?\s*$')
_MESSAGE_KEYS = ("event", "message", "msg", "log", "textPayload", "text", "@message", "MESSAGE", "body")
_LEVEL_KEYS = ("level", "severity", "levelname", "log.level")
_ERROR_KEYS = ("exc_info", "exception", "traceback", "stack_trace", "stacktrace", "stack", "error", "err")
_STATUS_FIELD = re.compile(r"\w*(?:reason|status|state|message|code): ", re.IGNORECASE)
_RELAYING_LOGGERS = re.compile(r"stdout|stderr|subprocess|pod_?manager|docker", re.IGNORECASE)


@dataclass
class ParsedLine:
    """One line of a log, split into its message and what its prefixes say about it."""

    text: str  # the whole line, for quoting
    message: str
    source: str = ""  # who wrote it, where the log says
    rank: int | None = None
    host: str | None = None
    level: str = ""  # the level's first letter


def lines_of(blocks: Iterable[bytes | None]) -> Iterator[ParsedLine | None]:
    """Parse blocks of a log into lines. In and out, None stands for a gap in the log."""
    section = ""
    for block in blocks:
        if block is None:
            yield None
            continue
        for text in _split(block.decode(errors="replace")):
            if heading := _SECTION.match(text):
                section = heading[1] or heading[2]
            for line in _parse_line(ParsedLine(text, text), 0):
                if line.rank is None and (rank := re.search(r"rank\D?(\d{1,6})", section)):
                    line.rank = int(rank[1])
                line.source = line.source or section
                yield line


def _split(text: str) -> list[str]:
    if "\x1b" in text:
        text = ESCAPES.sub("", text)
    text = _ESCAPED_COLOURS.sub("", text.replace("\0", "").replace("\ufeff", "").replace("\xa0", " "))
    return [line.rstrip() for line in re.split(r"[\r\n]|#015", text) if line.strip()]


def _parse_line(line: ParsedLine, depth: int) -> Iterator[ParsedLine]:
    text, at = line.message, 0
    for _ in range(_MAX_PREFIXES):
        prefix = _PREFIX.match(text, at)
        if not prefix or prefix.end() == at:
            break
        at = prefix.end()
        _apply_prefix(line, prefix)
    message = line.message = text[at:]
    if depth < _DEEPEST_JSON and message.lstrip()[:1] in ("{", '"') and (texts := _unwrap_json(line)):
        for inner in texts:
            yield from _parse_line(replace(line, text=inner, message=inner), depth + 1)
            line.level = ""  # the remaining lines continue the same message
        return
    if depth < _DEEPEST_JSON and "Traceback (most" in message and "\\n" in message:  # a status quotes one
        for inner in _split(message.replace("\\n", "\n").replace('\\"', '"')):
            yield from _parse_line(ParsedLine(inner, inner, line.source, line.rank, line.host), depth + 1)
        return
    if level := _LEVEL_WITHIN.search(message, 0, 200):
        name = level[1] or level[2] or "INFO"
        line.level = "W" if name.lower().endswith("warning") else name[0]
    if len(message) > _MAX_MESSAGE:
        line.message = f"{message[: _MAX_MESSAGE // 2]} … {message[-_MAX_MESSAGE // 2 :]}"
    yield line


def _apply_prefix(line: ParsedLine, prefix: re.Match[str]) -> None:
    kind = prefix.lastgroup or ""
    if kind.startswith("rank"):
        line.rank = int(prefix[kind])
        line.source = f"rank {line.rank}"
    elif kind.startswith("source"):
        line.source, line.level = prefix[kind], ""  # a collector's level is that of the stream
        line.host = prefix[kind].removeprefix("pod/") if kind != "source1" else line.host
    elif kind.startswith("level"):
        line.level = prefix[kind][0].upper()
    elif kind == "relay":  # its level is that of the stream
        line.level = ""


def _unwrap_json(line: ParsedLine) -> list[str]:
    field = _JSON_FIELD.match(line.message)
    with contextlib.suppress(ValueError, RecursionError):
        record = json.loads(field[1] if field else line.message.rstrip(","))
        if field or isinstance(record, dict):
            return _split(record if field else "\n".join(_texts_of(record, line)))
    return []


def _texts_of(record: dict[str, Any], line: ParsedLine) -> Iterator[str]:
    """Yield a JSON record's message, or else (as for a pod's status) a line for each field."""
    if isinstance(record.get("jsonPayload"), dict):
        record = {**record, **record["jsonPayload"]}
    key = next((key for key in _MESSAGE_KEYS if isinstance(record.get(key), str)), None)
    level = next((str(record[name]) for name in _LEVEL_KEYS if name in record), "")
    relayed = _RELAYING_LOGGERS.search(f"{record.get('logger')} {record.get('chan')}")
    is_stream_level = relayed or key in ("textPayload", "log") or "jsonPayload" in record
    line.level = "" if is_stream_level else level[:1].upper()
    if type(record.get("rank")) is int:
        line.rank, line.source = record["rank"], f"rank {record['rank']}"
    if key is None:
        if not any(isinstance(value, (str, dict, list)) for value in record.values()):
            return  # metrics, which read as progress as they are
        yield from _fields(record)
        return
    yield record[key]
    others = _fields({name: value for name, value in record.items() if name not in (key, "jsonPayload")})
    yield from (field for field in others if _STATUS_FIELD.match(field))
    for name in _ERROR_KEYS:
        yield from [record[name]] if isinstance(record.get(name), str) else _fields(record.get(name))
    details = record.get("error_detail")  # Airflow's, the last raised first
    errors = [error for error in details if isinstance(error, dict)] if isinstance(details, list) else []
    for at, error in enumerate(reversed(errors)):
        if at:
            yield "The above exception was the direct cause of the following exception:"
        yield "Traceback (most recent call last):"
        frames = error.get("frames")
        for frame in frames if isinstance(frames, list) else ():
            if isinstance(frame, dict):
                yield f'  File "{frame.get("filename")}", line {frame.get("lineno")}, in {frame.get("name")}'
        yield f"{error.get('exc_type')}: {error.get('exc_value')}"


def _fields(value: Any, name: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _fields(item, key)
    elif isinstance(value, list):
        for item in value:
            yield from _fields(item, name)
    elif value is not None:
        yield f"{name}: {value}"
