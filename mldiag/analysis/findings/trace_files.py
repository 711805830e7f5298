"""Explains trace files that belong to no run."""

from __future__ import annotations

import dataclasses
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from mldiag.analysis.findings.explanation import Explanation, explain, measurements_of
from mldiag.analysis.traces.chrome_timeline import ChromeTimelineReader
from mldiag.analysis.traces.chrome_trace import open_chrome_trace
from mldiag.analysis.traces.errors import NotATraceError, TraceError
from mldiag.analysis.traces.summary import summarize, summarize_timeline
from mldiag.model.trace_summary import TraceSummary
from mldiag.store.formats.trace_summaries import CHROME_TRACE, XPLANE

_IN_A_FOLDER = (".json", ".json.gz", XPLANE)
_RANK_IN_A_NAME = re.compile(r"rank[-_=]?(\d{1,6})(?!\d)", re.IGNORECASE)
_EXPECTED = "Give a trace of PyTorch's profiler (.json or .json.gz), or of JAX or TensorFlow (.xplane.pb)."


class _Trace(NamedTuple):
    path: Path
    rank: int | None  # None if neither the trace nor its name tells
    summary: TraceSummary


def explain_trace_files(paths: Iterable[str | os.PathLike[str]]) -> Explanation:
    """Explains the traces of one profile, one for each rank. Raises MLDiagError if one cannot be read.

    :param paths: PyTorch's Chrome traces, XPlane files, or folders that hold them at any depth.
    """
    traces = [trace for path in _without_copies(map(Path, paths)) for trace in _read_path(path)]
    if not traces:
        raise TraceError(f"No trace was given. {_EXPECTED}")
    summaries = _with_ranks(traces)
    explanation = explain(measurements_of([], summaries))
    return dataclasses.replace(explanation, notes=[*explanation.notes, *_notes(traces)])


def _without_copies(paths: Iterable[Path]) -> list[Path]:
    """Drops a file that is named twice, and a Chrome trace that has an XPlane file of its name beside it."""
    named = {os.path.realpath(path): path for path in paths}
    copies = {name.removesuffix(XPLANE) + CHROME_TRACE for name in named if name.endswith(XPLANE)}
    return [path for name, path in named.items() if name not in copies]


def _read_path(path: Path) -> list[_Trace]:
    if not os.path.isdir(path):
        return [_read(path)]
    traces = []
    files = (each for each in sorted(path.rglob("*")) if each.name.endswith(_IN_A_FOLDER) and each.is_file())
    for file in _without_copies(files):
        try:
            traces.append(_read(file))
        except NotATraceError:
            if ".trace." in file.name or file.name.endswith(XPLANE):  # other JSON files may lie beside traces
                raise
    if not traces:
        raise TraceError(f"The folder {path} holds no trace. {_EXPECTED}")
    return traces


def _read(path: Path) -> _Trace:
    try:
        if not path.stat().st_size and path.is_file():
            raise NotATraceError("it is empty")
        summary, rank = (summarize(path, "", 0), None) if path.suffix == ".pb" else _read_chrome_trace(path)
        if not (summary.operations or summary.time or summary.steps):
            raise NotATraceError("it holds no operations of PyTorch, JAX or TensorFlow")
    except NotATraceError as error:
        raise NotATraceError(f"Cannot read {path}: {error}. {_EXPECTED}") from None
    except (TraceError, OSError) as error:
        why = (error.strerror or str(error)).lower() if isinstance(error, OSError) else error
        raise TraceError(f"Cannot read the trace {path}: {why}.") from None
    named = _RANK_IN_A_NAME.search(path.name) or _RANK_IN_A_NAME.fullmatch(path.parent.name)
    return _Trace(path, int(named[1]) if rank is None and named else rank, summary)


def _read_chrome_trace(path: Path) -> tuple[TraceSummary, int | None]:
    with open_chrome_trace(path) as trace:
        timeline = ChromeTimelineReader().read(trace)
    if not trace.is_whole:  # PyTorch writes the GPU's work last, so the rest would mislead
        raise TraceError("it is cut short")
    group = trace.value("distributedInfo")
    rank = group.get("rank") if type(group) is dict else None
    return summarize_timeline(timeline, "", 0), rank if type(rank) is int and rank >= 0 else None


def _with_ranks(traces: Sequence[_Trace]) -> list[TraceSummary]:
    """Returns the summaries by rank. Traces that name no rank get the lowest free ones, in order."""
    taken: dict[int, _Trace] = {}
    for trace in traces:
        if trace.rank is not None and (other := taken.setdefault(trace.rank, trace)) is not trace:
            raise TraceError(
                f"{other.path} and {trace.path} are both traces of rank {trace.rank}. "
                "Give one trace for each rank, all of the same steps."
            )
    free = (rank for rank in itertools.count() if rank not in taken)
    taken.update({next(free): trace for trace in traces if trace.rank is None})
    return [
        dataclasses.replace(
            summary, rank=rank, time=summary.time and dataclasses.replace(summary.time, rank=rank)
        )
        for rank in sorted(taken)
        for summary in [taken[rank].summary]
    ]


def _notes(traces: Sequence[_Trace]) -> list[str]:
    notes = []
    if len(traces) > 1 and any(trace.rank is None for trace in traces):
        notes.append("Traces that name no rank are taken as the ranks of one job, in the order given.")
    if any(trace.summary.time is None for trace in traces):
        notes.append("A trace without a framework's operations cannot be divided into the parts of a step.")
    if any(not trace.summary.steps for trace in traces):
        notes.append(
            "No steps are marked, so there is no step time, and shares are of the whole traced time. Mark "
            "steps with the profiler's step() in PyTorch, or with StepTraceAnnotation in JAX."
        )
    return notes
