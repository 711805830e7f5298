"""Tells which occurrence of a repeated line is the one that a job failed with."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from mldiag.analysis.diagnosis.first_cause import candidates_in, first_cause
from mldiag.analysis.diagnosis.incidents import read_log
from mldiag.analysis.diagnosis.lines import ParsedLine, lines_of
from mldiag.analysis.diagnosis.log_filter import LogFilter
from mldiag.analysis.diagnosis.rules import load_rules
from mldiag.analysis.diagnosis.series import HostMeasurements
from mldiag.analysis.diagnosis.stored import ENTRY_SECONDS
from mldiag.analysis.diagnosis.timing import stamp
from mldiag.model.names import HOST_STEP_TIME
from mldiag.store.read.chunks import WriterChunks
from mldiag.store.read.logs import chunks_with_tail

_MARKER = "mldiag: occurrence "


def fatal_occurrence(chunks: WriterChunks, word: str, matches: Callable[[str], bool]) -> int | None:
    """Diagnoses a host's stored log again, and returns which of the matching lines is the cause, from 0.

    Only lines that hold ``word``, in any case, can match. It returns None if the cause is none of them.
    """
    rules, series = load_rules(), HostMeasurements()
    log_filter, count, word = LogFilter(lambda: rules), 0, word.lower()
    for chunk in chunks_with_tail(chunks):
        for table in chunk.tables(frozenset({HOST_STEP_TIME})):
            series.add(table)
        for entry in chunk.log():
            lines = entry.text.removesuffix("\n").split("\n")
            for row, line in enumerate(lines if word in entry.text.lower() else ()):
                if word in line.lower() and matches(line):
                    lines[row] = f"{_MARKER}{count}\n{line}\n{_MARKER}"
                    count += 1
            text = "\n".join(lines) + "\n"
            log_filter.add(stamp(entry.time + ENTRY_SECONDS) + text.encode(errors="replace"))

    marked: dict[int, tuple[int, ParsedLine]] = {}  # by id; it holds the line, so that the id stays its own

    def without_markers() -> Iterator[ParsedLine | None]:
        number = ""
        for line in lines_of(log_filter.excerpt()):
            if line and line.text.startswith(_MARKER.rstrip()):
                number = line.text[len(_MARKER) :]
                continue
            number = number if line else ""
            if line and number.isdecimal():
                marked[id(line)] = int(number), line
            yield line

    log = read_log(without_markers(), rules, series.all_stepped_after)
    candidates = candidates_in(log)
    quoted = [each for each in candidates if id(each.error_line.line) in marked]
    causes = (first_cause(candidates, killed=False), first_cause(quoted, killed=False))
    found = [*(cause.error_line.line for cause in causes if cause), log.diverged]
    return next((marked[id(line)][0] for line in found if id(line) in marked), None)
