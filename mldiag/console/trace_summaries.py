"""Caches the summaries of traces, which never change, for the pages and routes that poll."""

from __future__ import annotations

import dataclasses
import functools
import math

from mldiag.analysis import profile_summaries
from mldiag.console.request_context import RequestContext
from mldiag.console.state import result_cache
from mldiag.model.trace_summary import TraceSummary
from mldiag.store.formats.trace_summaries import TraceFiles, trace_files
from mldiag.store.profiles import Profile
from mldiag.store.run import Run

_SUMMARIES = result_cache(2000, lambda summary: 1 if summary else math.inf)  # a missing one may yet arrive


def known_summary(context: RequestContext, run: Run, files: TraceFiles) -> TraceSummary | None:
    """Returns a rank's summary if it is stored, or was computed before. It never reads the trace."""
    return context.cached(_SUMMARIES, (run.store, files.path("")), files.summary)


def all_summaries(context: RequestContext, run: Run, profile: Profile) -> list[TraceSummary]:
    """Returns what ``profile_summaries`` does, and so may read traces, but each of them only once."""

    def compute(files: TraceFiles) -> TraceSummary | None:
        parts = [part for part in profile.parts if (part.host, part.rank) == (files.host, files.rank)]
        return next(iter(profile_summaries(run, dataclasses.replace(profile, parts=parts))), None)

    found = (
        context.cached(_SUMMARIES, (run.store, files.path("")), functools.partial(compute, files))
        for files in trace_files(run.source, profile)
    )
    return [summary for summary in found if summary]
