"""The tables of text that reports are made of, and their layout in a terminal."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mldiag.model.number_text import describe_time


@dataclass(frozen=True)
class Section:
    """One table of a report."""

    headings: Sequence[str]  # the first is its title
    rows: Sequence[Sequence[str]]
    figures: int = 0  # how many of the last columns hold numbers


def lines_of(sections: Sequence[Section]) -> Iterator[str]:
    """Yield the tables as aligned lines that are safe to print."""
    for section in (each for each in sections if each.rows):
        rows = [[printable(cell) for cell in row] for row in (section.headings, *section.rows)]
        widths = [min(60, max(map(len, column))) for column in zip(*rows, strict=True)]
        texts = len(widths) - section.figures
        yield ""
        for row in rows:
            cells = ((cell.ljust if at < texts else cell.rjust)(widths[at]) for at, cell in enumerate(row))
            yield "  ".join(cells).rstrip()


def printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def seconds_text(seconds: float) -> str:
    """Writes a time for a table's column, which may be a part of a step or a whole run."""
    for unit, size, least in (("h", 3600, 7200), ("min", 60, 600), ("s", 1, 0.9995)):
        if seconds >= least:
            return f"{seconds / size:.{1 if seconds / size >= 10 else 2}f} {unit}"
    return describe_time(seconds) if seconds >= 1e-6 else "0"
