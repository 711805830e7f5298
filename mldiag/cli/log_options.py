"""The options that filter a log, shared by ``mldiag logs`` and ``mldiag log-metrics``."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from datetime import datetime
from typing import Any, TypeVar

import click

from mldiag.cli import options
from mldiag.logs.entries import KINDS, Filter
from mldiag.model.errors import SettingError
from mldiag.model.quantities import parse_seconds

Command = TypeVar("Command", bound=Callable[..., Any])
_FLAGS = (
    click.option(
        "--kind",
        multiple=True,
        metavar="K",
        help="output (the default), metric, event or all. Repeat it, or use commas.",
    ),
    click.option("--text", metavar="T", help="Only entries that hold this plain text, in any case."),
    click.option("--name", metavar="N", help="Only this metric or kind of event, or those under N/."),
    click.option("--steps", metavar="A-B", help="Only these steps: 100, 100-200, 100- or -200."),
    options.host,
    click.option("--rank", type=click.IntRange(min=0), metavar="R", help="Only this rank."),
    click.option(
        "--severity", metavar="S", help="At least this severity: debug, info, warning, error or critical."
    ),
    click.option("--since", metavar="TIME", help="From 2026-06-01T12:00, Unix seconds, or 10min (ago)."),
    click.option("--until", metavar="TIME", help="Up to this time, written as for --since."),
)


def filter_flags(command: Command) -> Command:
    for flag in reversed(_FLAGS):
        command = flag(command)
    return command


def filter_of(flags: dict[str, Any]) -> Filter:
    kinds: list[Any] = [part.strip().lower() for given in flags["kind"] for part in given.split(",")]
    kinds = [each for kind in kinds for each in (KINDS if kind == "all" else [kind.removesuffix("s")])]
    return Filter(
        tuple(dict.fromkeys(kinds)),
        flags["text"] or "",
        flags["name"] or "",
        *_steps(flags["steps"]),
        host=flags["host"],
        rank=flags["rank"],
        severity=flags["severity"] and flags["severity"].lower(),
        since=_time("--since", flags["since"]),
        until=_time("--until", flags["until"]),
    )


def _steps(text: str | None) -> tuple[int | None, int | None]:
    if text is None:
        return None, None
    match = re.fullmatch(r"([0-9]{1,18})?(-)?((?<=-)[0-9]{1,18})?", text.replace(" ", ""))
    if not match or not (match[1] or match[3]):
        raise SettingError(f"--steps takes 100, 100-200, 100- or -200, not {text!r}.")
    first, last = (int(part) if part else None for part in (match[1], match[3]))
    return first, last if match[2] else first


def _time(flag: str, text: str | None) -> float | None:
    if text is None:
        return None
    try:
        if re.fullmatch(r"[0-9]{9,12}(\.[0-9]*)?", text):
            return float(text)
        if re.fullmatch(r"[0-9.]+ ?[a-z]+( ago)?", text):
            return time.time() - parse_seconds(text.removesuffix(" ago"))
        return datetime.fromisoformat(re.sub(r"Z$", "+00:00", text)).timestamp()
    except (ValueError, OverflowError):
        raise SettingError(
            f"{flag} takes a time such as 2026-06-01T12:00, Unix seconds, or a time ago such as 10min, "
            f"not {text!r}."
        ) from None
