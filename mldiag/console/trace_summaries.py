"""Caches the summaries of traces, which never change, for the pages and routes that poll."""

from __future__ import annotations

import dataclasses
import functools
import math

from mldiag.analysis.traces.stored import summaries_with_parts
from mldiag.console.request_context import RequestContext
from mldiag.console.state import result_cache
from mldiag.model.trace_summary import TraceSummary
from mldiag.store.formats.trace_summaries import TraceFiles, trace_files
from mldiag.store.profiles import Profile
from mldiag.store.run import Run

_SUMMARIES = result_cache(2000, lambda summary: 1 if summary else math.inf)  # a missing one may yet arrive


def known_summary(context: RequestContext, run: Run, files: TraceFiles) -> TraceSummary | None:
    """Returns a rank's summary if ``complete_summaries`` has it, or it is stored. It never reads a trace."""
    complete: TraceSummary | None = context.cached(_SUMMARIES, _key("complete", run, files), lambda: None)
    return complete or context.cached(_SUMMARIES, _key("stored", run, files), files.summary)


def complete_summaries(context: RequestContext, run: Run, profile: Profile) -> list[TraceSummary]:
    """Returns what ``summaries_with_parts`` does, and so may have to read traces the first time."""

    def read(files: TraceFiles) -> TraceSummary | None:
        parts = [part for part in profile.parts if (part.host, part.rank) == (files.host, files.rank)]
        return next(iter(summaries_with_parts(run, dataclasses.replace(profile, parts=parts))), None)

    found = (
        context.cached(_SUMMARIES, _key("complete", run, files), functools.partial(read, files))
        for files in trace_files(run.source, profile)
    )
    return [summary for summary in found if summary]


def _key(kind: str, run: Run, files: TraceFiles) -> tuple[str, str, str]:
    return kind, run.store, files.path("")
