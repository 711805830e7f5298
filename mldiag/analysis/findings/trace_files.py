"""Explains trace files that belong to no run."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from mldiag.analysis.findings.explanation import Explanation, explain, measurements_of
from mldiag.analysis.traces.conversion import convert
from mldiag.analysis.traces.errors import TraceError
from mldiag.analysis.traces.summary import summarize


def explain_trace_files(paths: Iterable[str | os.PathLike[str]]) -> Explanation:
    """Explains PyTorch or XPlane traces, one for each rank. Raises MLDiagError for one that cannot be read."""
    summaries = []
    for rank, path in enumerate(map(Path, paths)):
        try:
            with tempfile.TemporaryDirectory(prefix="mldiag-") as folder:
                xplane = path if path.suffix == ".pb" else Path(folder, "trace.xplane.pb")
                if xplane != path:
                    convert(path, xplane, "")
                summaries.append(summarize(xplane, "", rank))
        except (TraceError, OSError) as error:
            raise TraceError(f"Cannot read the trace {path}: {error}.") from None
    return explain(measurements_of([], summaries))
