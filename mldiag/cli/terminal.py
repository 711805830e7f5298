"""Prints text, tables and JSON. Users' text is never interpreted as markup or as terminal control codes."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

from mldiag.model import jsontext

if TYPE_CHECKING:
    from mldiag.model.causes import Verdict
    from mldiag.store.attempts import Attempt

_COLOURS = {"running": "cyan", "succeeded": "green", "done": "green", "failed": "red", "lost": "red"}
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]")


def print_lines(lines: Iterable[str]) -> None:
    sys.stdout.writelines(visible(line) + "\n" for line in lines)
    sys.stdout.flush()


def print_json(data: Any, indent: int | None = 2) -> None:
    click.echo(jsontext.dumps(data, indent))


def print_result(as_json: bool, data: Any, lines: Iterable[str]) -> None:
    """Prints ``data`` with ``--json``, and ``lines`` without."""
    if as_json:
        print_json(data)
    else:
        print_lines(lines)


def print_facts(facts: dict[str, Any]) -> None:
    """Prints names and values as plain lines, so that a long path is not wrapped and can be copied."""
    print_lines(f"{name:<12}{value}" for name, value in facts.items() if value not in (None, ""))


def print_note(note: str) -> None:
    print_lines(f"{'' if at else 'note':<12}{line}" for at, line in enumerate(note.splitlines()))


def print_verdict(verdict: Verdict) -> None:
    print_facts({"cause": f"{verdict.cause} ({verdict.category})", "summary": verdict.summary})
    print_facts({"where": verdict.place})
    print_lines(f"{'' if at else 'evidence':<12}{line}" for at, line in enumerate(verdict.evidence))
    print_facts({"changed": verdict.about_changes, "advice": verdict.advice, "retry": verdict.about_retrying})


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold", no_wrap=heading in ("id", "child"))
    for row in rows:
        cells = [visible("" if cell is None else str(cell)) for cell in row]
        colours = [
            _COLOURS.get(c.partition(" ")[0], "") if h == "state" else ""
            for h, c in zip(headings, cells, strict=True)
        ]
        table.add_row(*map(Text, cells, colours))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def visible(text: str) -> str:
    """Replaces control characters with their escape sequences."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def date_text(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at))


def duration_text(attempt: Attempt) -> str:
    return clock_text((attempt.ended_at or time.time()) - attempt.started_at)


def clock_text(seconds: float | None) -> str:
    if seconds is None:
        return ""
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{rest:02d}"
