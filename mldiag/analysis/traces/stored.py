"""Gets a stored session's traces and summaries, and derives those that its agent had no time for."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

from mldiag.analysis.traces.conversion import convert
from mldiag.analysis.traces.errors import TraceError
from mldiag.analysis.traces.summary import summarize
from mldiag.model.trace_summary import TraceSummary
from mldiag.store.formats.trace_summaries import CHROME_TRACE, XPLANE, TraceFiles, trace_files

if TYPE_CHECKING:
    from mldiag.store.profiles import Profile
    from mldiag.store.run import Run


def profile_summaries(run: Run, profile: Profile) -> list[TraceSummary]:
    """Returns the summary of each rank that has stored a trace, the lowest rank first.

    A summary that is not in the store is computed from the trace, which takes longer. If that fails, the rank
    is left out, and ``run.problems`` says why.

    :param run: The run, from ``Store.run`` or ``Store.runs``.
    :param profile: One of ``run.profiles``.
    :raises StoreError: If the store cannot be read.
    """
    summaries = []
    for files in trace_files(run.source, profile):
        try:
            summaries.append(files.summary() or _compute_summary(files))
        except (TraceError, OSError) as error:
            why = "it is missing from the store" if isinstance(error, FileNotFoundError) else str(error)
            problem = f"The trace of profile {profile.id}, rank {files.rank}, has no summary: {why}."
            if problem not in run.problems:
                run.problems.append(problem)
    return summaries


def fetch_xplane(files: TraceFiles, target: Path) -> None:
    """Downloads a rank's trace in XProf's format, converting its Chrome trace if necessary.

    Raises FileNotFoundError if the store has no trace, and otherwise TraceError, StoreError or OSError.
    """
    try:
        files.download(XPLANE, target)
    except FileNotFoundError:
        if files.profiler not in ("torch", "python"):  # JAX's Chrome trace is only an excerpt
            raise
        original = target.with_name(files.stem + CHROME_TRACE)
        files.download(CHROME_TRACE, original)
        try:
            convert(original, target, files.stem)
        finally:
            original.unlink(missing_ok=True)


def _compute_summary(files: TraceFiles) -> TraceSummary:
    with tempfile.TemporaryDirectory(prefix="mldiag-") as folder:
        xplane = Path(folder, files.stem + XPLANE)
        fetch_xplane(files, xplane)
        return summarize(xplane, files.host, files.rank)
