"""Gets a stored session's traces and summaries, and derives those that its agent had no time for."""

from __future__ import annotations

import contextlib
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from mldiag.analysis.traces.conversion import convert
from mldiag.analysis.traces.errors import TraceError
from mldiag.analysis.traces.summary import summarize, summarize_chrome_trace
from mldiag.analysis.traces.summary_cache import cached_summary
from mldiag.model.trace_summary import TraceSummary
from mldiag.store.formats.trace_summaries import CHROME_TRACE, XPLANE, TraceFiles, trace_files

if TYPE_CHECKING:
    from mldiag.store.profiles import Profile
    from mldiag.store.run import Run


_CHROME_PROFILERS = ("torch", "python")  # JAX writes a Chrome trace too, but it is only an excerpt


def profile_summaries(run: Run, profile: Profile) -> list[TraceSummary]:
    """Returns the summary of each rank that has stored a trace, the lowest rank first.

    A summary that is not in the store is computed from the trace, which takes longer, and is then kept in the
    user's cache folder. If that fails, the rank is left out, and ``run.problems`` says why.

    :param run: The run, from ``Store.run`` or ``Store.runs``.
    :param profile: One of ``run.profiles``.
    :raises StoreError: If the store cannot be read.
    """
    summaries = []
    for files in trace_files(run.source, profile):
        try:
            summaries.append(files.summary() or _computed_summary(profile, files))
        except (TraceError, OSError) as error:
            why = "it is missing from the store" if isinstance(error, FileNotFoundError) else str(error)
            problem = f"The trace of profile {profile.id}, rank {files.rank}, has no summary: {why}."
            if problem not in run.problems:
                run.problems.append(problem)
    return summaries


def summaries_with_parts(run: Run, profile: Profile) -> list[TraceSummary]:
    """Like ``profile_summaries``, but a summary from before steps had parts is computed again."""
    ranks = {(files.host, files.rank): files for files in trace_files(run.source, profile)}

    def renewed(summary: TraceSummary) -> TraceSummary:
        if summary.time is None and summary.compute_time is not None:
            with contextlib.suppress(TraceError, OSError, KeyError):
                return _computed_summary(profile, ranks[summary.host, summary.rank])
        return summary

    return list(map(renewed, profile_summaries(run, profile)))


def fetch_xplane(files: TraceFiles, target: Path) -> None:
    """Downloads a rank's trace in XProf's format, converting its Chrome trace if necessary.

    Raises FileNotFoundError if the store has no trace, and otherwise TraceError, StoreError or OSError.
    """
    try:
        files.download(XPLANE, target)
    except FileNotFoundError:
        if files.profiler not in _CHROME_PROFILERS:
            raise
        original = target.with_name(files.stem + CHROME_TRACE)
        files.download(CHROME_TRACE, original)
        try:
            convert(original, target, files.stem)
        finally:
            original.unlink(missing_ok=True)


def _computed_summary(profile: Profile, files: TraceFiles) -> TraceSummary:
    # The time tells the trace from that of a deleted run with the same id.
    began = [part.started_at for part in profile.parts if (part.host, part.rank) == (files.host, files.rank)]
    return cached_summary(f"{profile.path}/{files.stem} {began}", lambda: _summarize(files))


def _summarize(files: TraceFiles) -> TraceSummary:
    with tempfile.TemporaryDirectory(prefix="mldiag-") as folder:
        original, xplane = (Path(folder, f"trace{suffix}") for suffix in (CHROME_TRACE, XPLANE))
        if files.profiler in _CHROME_PROFILERS:
            with contextlib.suppress(FileNotFoundError):
                files.download(CHROME_TRACE, original)
                return summarize_chrome_trace(original, files.host, files.rank)
        files.download(XPLANE, xplane)
        return summarize(xplane, files.host, files.rank)
