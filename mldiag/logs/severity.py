"""Infers a printed line's severity, and the rank that printed it, from its text."""

from __future__ import annotations

import re
from collections.abc import Iterable

DEBUG, INFO, WARNING, ERROR, CRITICAL = range(5)  # indexes into SEVERITIES

_LEVELS = {
    **dict.fromkeys(("d", "trace", "debug"), DEBUG),
    **dict.fromkeys(("i", "info", "notice", "success"), INFO),
    **dict.fromkeys(("w", "warn", "warning"), WARNING),
    **dict.fromkeys(("e", "err", "error", "exception"), ERROR),
    **dict.fromkeys(("f", "fatal", "critical", "panic", "alert", "emergency"), CRITICAL),
}
_HEAD = 240  # a level comes near the start, and a long line should cost no more than a short one
_WORDS = "debug|info|warning|warn|error|critical|fatal"

_RANK = re.compile(r"\[rank ?([0-9]{1,9})\]")
_LAUNCHER = re.compile(r"(?:\[(?:rank ?|default)[0-9]{1,9}\]: ?){1,2}")
_AT_THE_START = re.compile(
    r"\[?([DIWEF])[0-9]{3,8} [0-9]{2}:[0-9]{2}:"  # absl, glog; PyTorch does not pad the month
    r"|\[([IWEF]) \S+:[0-9]+\]"  # PyTorch's C++
    r"|[0-9-]{10} [0-9:.]{8,18}: ([IWEF]) "  # TensorFlow, XLA
    rf"|(?:mldiag: |\S+:[0-9]+: )?(?i:({_WORDS}))(?: Python error| error)?:"
)
_ANYWHERE = re.compile(
    rf"(?<![\w=/.])({_WORDS.upper()})(?![\w=/.])|(?:\[|level=\"?)((?i:{_WORDS}))(?: *\]|\"| |$)"
)
_HINT = re.compile(rf"{_WORDS.upper()}|level=|\[[dDiIwWeEcCfF]")
_PROSE = re.compile(r"[A-Z]?[a-z]+(?: [a-z0-9]+)* ")
_IN_JSON = re.compile(r'"(?:level|levelname|severity|log\.level|lvl)" ?: ?"([A-Za-z]{1,9})"')
_PYTHON_WARNING = re.compile(r"(?:^|:[0-9]{1,9}: )\w{0,60}Warning: ")
_TRACEBACK = re.compile(
    r"[ +|]*(?:Exception Group )?Traceback \(most recent call last\)|  File \".*\", line [0-9]"
)
_FAILURE = re.compile(
    r"[\w.]*(?:Error|Exception)(?::|$)|During handling of the above exception|The above exception was the"
    r"|Segmentation fault|terminate called "
)


def rank_of(line: str) -> int | None:
    """Returns the rank in the prefix that PyTorch gives a rank's output, or None."""
    match = _RANK.match(line)
    return int(match[1]) if match else None


def severities(lines: Iterable[tuple[str, str]]) -> bytes:
    """Returns the level of each (stream, line). Standard error implies none: progress bars go there."""
    found = bytearray()
    unfinished: dict[tuple[str, str], int] = {}  # a traceback or warning, by its stream and rank
    for stream, line in lines:
        prefix = _LAUNCHER.match(line) if line.startswith("[") else None
        source = (stream, prefix[0].rstrip() if prefix else "")
        line = line[prefix.end() :] if prefix else line
        before = unfinished.pop(source, None)
        if _TRACEBACK.match(line, 0, _HEAD) or (before == ERROR and line.startswith(" ")):
            level = unfinished[source] = ERROR
        elif before == WARNING and line.startswith("  "):  # the line of source under a warning
            level = WARNING
        elif (stated := _stated(line)) is not None:
            level = stated
        elif "Warning: " in line and _PYTHON_WARNING.search(line, 0, 2 * _HEAD):
            level = unfinished[source] = WARNING
        else:
            level = ERROR if (before == ERROR and line) or _FAILURE.match(line, 0, _HEAD) else INFO
        found.append(level)
    return bytes(found)


def _stated(line: str) -> int | None:
    """Returns the level that a line states in a common logging format, or None."""
    if line.startswith("{"):
        match = _IN_JSON.search(line)
        return _LEVELS.get(match[1].lower(), INFO) if match else INFO
    match = _AT_THE_START.match(line, 0, _HEAD)
    if not match and _HINT.search(line, 0, _HEAD):
        match = _ANYWHERE.search(line, 0, _HEAD)
        if match and match[1] and _PROSE.fullmatch(line, 0, match.start()):  # "found no ERROR here"
            return None
    return _LEVELS[match[match.lastindex or 0].lower()] if match else None
