"""Routes that say why a run is slow: its findings, the parts of its steps, and its sampled stacks."""

from __future__ import annotations

import dataclasses
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from mldiag.analysis.findings.explanation import Explanation, explain, measurements_of
from mldiag.analysis.findings.stored import stack_samples
from mldiag.console.request_context import AttemptId, Context, RequestContext, RunId, attempt_of, json_route
from mldiag.console.trace_summaries import complete_summaries, known_summary
from mldiag.model.stack_samples import StackSamples
from mldiag.store.formats.trace_summaries import trace_files
from mldiag.viewers.located import LocatedAttempt

router = APIRouter(tags=["Performance"])


class RunStackSamples(BaseModel):
    """The sampled stacks of one attempt, added up for a flame graph."""

    stack_samples: list[StackSamples] = Field(
        description="For each rank, its training thread and, if it has any, its loader's workers."
    )


def explanation_of(context: RequestContext, chosen: LocatedAttempt, may_read_traces: bool) -> Explanation:
    """Explains an attempt as ``explain_run`` does, from cached summaries of its traces.

    Unless ``may_read_traces``, it leaves out a session in which a trace has no summary yet.
    """
    run, traces = chosen.run, []
    if done := [profile for profile in chosen.profiles if profile.state == "done"]:
        if may_read_traces:
            traces = complete_summaries(context, run, done[-1])
        else:
            known = [known_summary(context, run, files) for files in trace_files(run.source, done[-1])]
            traces = [summary for summary in known if summary and all(known)]
    return explain(measurements_of(chosen.writers, traces))


@router.get("/runs/{run}/explanation", response_model=Explanation)
@json_route("Explaining the run")
def get_explanation(context: Context, run: RunId, attempt: AttemptId = None) -> object:
    """Says why an attempt is slow, by default the newest, as `mldiag explain --json` does.

    Findings come largest first, and a healthy job has none. `step` gives the seconds of each part of the mean
    step, and `hidden` those of the host's work that cost nothing because the device was busy. Shares are from
    0 to 1. `notes` says what could not be measured.
    """
    chosen = attempt_of(context.require_run(run), attempt)
    return dataclasses.asdict(explanation_of(context, chosen, may_read_traces=True))


@router.get("/runs/{run}/stack-samples", response_model=RunStackSamples)
@json_route()
def get_stack_samples(
    context: Context,
    run: RunId,
    attempt: AttemptId = None,
    rank: Annotated[int | None, Query(ge=0, description="By default, all ranks.")] = None,
) -> object:
    """Returns the sampled stacks of an attempt, by default the newest, the lowest rank first.

    A stack's `frames` are positions in the list of frames beside it, the outermost call first. `hidden` is
    how many of its `seconds` passed while the device was computing.
    """
    chosen = attempt_of(context.require_run(run), attempt)
    found = stack_samples(chosen.run, chosen.attempt.id, rank)
    return {"stack_samples": [dataclasses.asdict(each) for each in found]}
