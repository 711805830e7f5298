"""Finds the lines of an attempt's log that its verdict quotes, and the lines around them."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from mldiag.analysis.clues.quotes import WHOLE_LINE, Quote
from mldiag.analysis.clues.repeats import fatal_occurrence
from mldiag.analysis.clues.subjects import is_quoted
from mldiag.logs.cursors import entry_id, parse_id
from mldiag.logs.entries import Entry, Filter
from mldiag.logs.output import OutputStream
from mldiag.logs.stream import START, LogSource, Position, ScanResult
from mldiag.model.causes import Verdict
from mldiag.model.states import UNSUCCESSFUL
from mldiag.store.formats.records import Status
from mldiag.store.read.chunks import ChunkCache
from mldiag.store.run import Run

_MOST_HOSTS = 16  # as many as a diagnosis reads
_NEARBY_LINES = 1000


@dataclass(frozen=True)
class LogPlace:
    """An entry of an attempt's log. Its id is a cursor of the log explorer."""

    host: str
    id: str
    time: float


class Excerpt(NamedTuple):
    """Consecutive lines of one host's output."""

    entries: list[Entry]
    quoted: set[int]  # the positions of those that are evidence


def quoted_places(
    run: Run, attempt: str, verdict: Verdict, cache: ChunkCache | None = None
) -> list[LogPlace | None]:
    """Returns a place for each line of evidence. It is None for a measurement, or if the log lacks it."""
    quotes = {at: Quote(text) for at, text in enumerate(verdict.evidence) if is_quoted(text)}
    places: list[LogPlace | None] = [None] * len(verdict.evidence)
    for status in _likely_writers(run, attempt, verdict) if quotes else ():
        stream = OutputStream(LogSource(run.source.chunks(status, cache)))
        for at, found in _find_all(stream, quotes).items():
            places[at] = LogPlace(status.host, entry_id(stream.key, found), found.time)
        if any(places):  # a verdict quotes one host
            break
    return places


def excerpts_around(run: Run, attempt: str, places: Sequence[LogPlace], lines: int) -> list[Excerpt]:
    """Returns the places with that many lines on each side, in the log's order. Overlaps are joined."""
    wanted = [named[:2] for place in places if (named := parse_id(place.id))]
    excerpts: list[Excerpt] = []
    for status in run.writers(attempt):
        stream = OutputStream(LogSource(run.source.chunks(status)))
        positions = sorted({position for key, position in wanted if key == stream.key})
        shown: set[Position] = set()
        for position in positions:
            before, after = _lines(stream, position, True, lines), _lines(stream, position, False, lines + 1)
            around = [*reversed(before), *after]
            if shown.isdisjoint(each.start for each in around):
                excerpts.append(Excerpt([], set()))
            for each in around:
                if each.entry and each.start not in shown:
                    shown.add(each.start)
                    if each.start in positions:
                        excerpts[-1].quoted.add(len(excerpts[-1].entries))
                    excerpts[-1].entries.append(each.entry)
    return excerpts


def _likely_writers(run: Run, attempt: str, verdict: Verdict) -> list[Status]:
    """Returns the hosts that may have printed the evidence. The verdict's own host may only be blamed."""
    failed = {host.name for host in run.attempt(attempt).hosts if host.state in UNSUCCESSFUL}

    def unlikeliness(status: Status) -> tuple[bool, bool, float]:
        quotes_others = status.verdict is not None and not {*status.verdict.evidence} & {*verdict.evidence}
        return quotes_others, status.host != verdict.host, status.ended_at or status.heartbeat_at

    writers = (status for status in run.writers(attempt) if status.host in failed)
    return sorted(writers, key=unlikeliness)[:_MOST_HOSTS]


def _find_all(stream: OutputStream, quotes: dict[int, Quote]) -> dict[int, ScanResult]:
    """Finds the first quote, which is the error, and then takes the others from as near to it as they are."""
    found: dict[int, ScanResult] = {}
    last_quotes = [at for at, quote in quotes.items() if quote.is_at_the_end]
    last_lines = iter(_lines(stream, stream.end, True, _NEARBY_LINES) if last_quotes else ())
    for at in reversed(last_quotes):
        if line := next((each for each in last_lines if _match(quotes[at], each)), None):
            found[at] = line
    error, before, after = None, list[ScanResult](), list[ScanResult]()
    for at, quote in quotes.items():
        sides = [before, after] if quote.precedes_the_error else [after, before]
        nearby = error and _nearest(quote, error, sides)
        if line := found.get(at) or nearby or _anywhere(stream, quote, is_the_error=error is None):
            found[at] = line
            if error is None:
                error = line
                before, after = (_lines(stream, line.start, back, _NEARBY_LINES) for back in (True, False))
    return found


def _nearest(quote: Quote, error: ScanResult, sides: Sequence[list[ScanResult]]) -> ScanResult | None:
    """Returns the first line of ``sides`` that matches. Ranks print the same frames, so the error's wins."""
    matching = [each for side in sides for each in side if _match(quote, each) == WHOLE_LINE]
    rank = error.entry and error.entry.rank
    return min(matching, key=lambda each: not (each.entry and each.entry.rank == rank), default=None)


def _anywhere(stream: OutputStream, quote: Quote, is_the_error: bool) -> ScanResult | None:
    for word in quote.search_words:
        counts, last = collections.Counter[int](), dict[int, ScanResult]()
        for quality, each in _occurrences(stream, quote, word):
            counts[quality] += 1
            last[quality] = each
        if not counts:
            continue
        best, number = max(counts), None
        if counts[best] > 1 and is_the_error and not quote.is_at_the_end:
            number = fatal_occurrence(stream.source.chunks, word, lambda line: quote.match(line) == best)  # noqa: B023
        if number is None:
            return last[best]
        same = (each for quality, each in _occurrences(stream, quote, word) if quality == best)
        return next(itertools.islice(same, number, None), last[best])
    return None


def _occurrences(stream: OutputStream, quote: Quote, word: str) -> Iterator[tuple[int, ScanResult]]:
    lines = stream.scan(START, False, Filter(text=word))
    return ((quality, each) for each in lines if (quality := _match(quote, each)))


def _match(quote: Quote, line: ScanResult) -> int:
    return quote.match(line.entry.text) if line.entry else 0


def _lines(stream: OutputStream, position: Position, backward: bool, count: int) -> list[ScanResult]:
    """Returns the lines from a position on, the nearest first."""
    lines = (each for each in stream.scan(position, backward, Filter()) if each.entry)
    return list(itertools.islice(lines, count))
