"""Routes that read profile sessions and request new ones."""

from __future__ import annotations

import dataclasses
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Path, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from mldiag.analysis import profile_summaries
from mldiag.console.rendering import HEADERS
from mldiag.console.request_context import AttemptId, Context, RequestContext, RunId, attempt_of, json_route
from mldiag.console.trace_summaries import known_summary
from mldiag.model.captures import CaptureState
from mldiag.model.errors import NotFoundError, SettingError
from mldiag.model.links import url_segment
from mldiag.model.requests import MOST_STEPS
from mldiag.model.schedule import Length
from mldiag.model.schedule_text import parse_duration
from mldiag.model.trace_summary import TraceSummary
from mldiag.store.capture_client import ask_for_capture
from mldiag.store.formats.trace_summaries import STACKS, trace_files
from mldiag.store.profiles import Part, Profile
from mldiag.store.run import Run
from mldiag.viewers.located import LocatedAttempt, LocatedRun

router = APIRouter(tags=["Profiles"])
SessionId = Annotated[str, Path(description="A session's id, which is unique in its attempt.")]


class Session(BaseModel):
    """One profile capture, across the ranks that took part."""

    id: str
    attempt: str
    trigger: str = Field(description="`scheduled`, `programmatic`, `on_demand` or `triggered`.")
    state: CaptureState
    reason: str | None
    cut_off: bool
    first_step: int | None
    last_step: int | None
    requested_at: float | None
    hosts: list[str]
    ranks: list[int]
    parts: list[Part]
    path: str | None = Field(description="Its folder in the store, once it has a trace.")
    viewer: str | None = Field(description="Opens it in XProf; relative to the console's root.")
    summary: TraceSummary | None = Field(description="The summary of its lowest rank.")


class Sessions(BaseModel):
    """One page of a run's profile sessions."""

    total: int
    sessions: list[Session]


class SessionDetails(Session):
    """A profile session with every rank's summary."""

    summaries: list[TraceSummary] = Field(description="One for each rank.")
    problems: list[str]


class CaptureRequest(BaseModel):
    """A request to profile a running job, for a duration or a number of steps."""

    model_config = ConfigDict(extra="forbid")

    duration: str | float | None = Field(None, description="Such as `2s`, or seconds. Give this or `steps`.")
    steps: int | None = Field(None, ge=1, le=MOST_STEPS)
    hosts: list[str] = Field([], max_length=10_000, description="Of the running attempt; by default, all.")
    ranks: str = Field("all", max_length=2000)
    options: str = Field("", max_length=2000, description="Profiler options, such as `python,memory`.")


@router.get("/runs/{run}/profiles", response_model=Sessions)
@json_route()
def list_sessions(
    context: Context,
    run: RunId,
    attempt: AttemptId = None,
    limit: Annotated[int, Query(ge=1, le=100, description="The maximum number to return.")] = 20,
    offset: Annotated[int, Query(ge=0, le=10**9, description="How many to skip.")] = 0,
) -> object:
    """The sessions of all attempts, the newest first, with the summaries that are stored."""
    resolved = context.require_run(run)
    attempts = [attempt_of(resolved, attempt)] if attempt else resolved.attempts
    found = [(each.run, profile) for each in attempts for profile in each.profiles][::-1]
    page = [
        _session(run, p, _stored_summary(context, stored, p)) for stored, p in found[offset : offset + limit]
    ]
    return {"total": len(found), "sessions": page}


@router.post("/runs/{run}/profiles", response_model=Session, status_code=201)
@json_route("Requesting the capture", 201)
def capture(context: Context, run: RunId, body: CaptureRequest) -> object:
    """Asks the running job for a capture. It needs edit rights, and answers 409 if the job has ended."""
    if (body.duration is None) == (body.steps is None):
        raise SettingError("Give either a duration, such as 2s, or a number of steps, such as 5.")
    length = Length(body.steps, None if body.duration is None else parse_duration(body.duration))
    newest = context.require_run(run, edit=True).attempts[-1]
    session = ask_for_capture(newest.run, length, body.hosts, body.ranks, body.options)
    return _session(run, _find(context.require_run(run), newest.attempt.id, session)[1], None)


@router.get("/runs/{run}/profiles/{session}", response_model=SessionDetails)
@json_route("Reading the traces")
def get_session(context: Context, run: RunId, session: SessionId, attempt: AttemptId = None) -> object:
    """Returns one session with every rank's summary, computed from the trace if none is stored."""
    chosen, profile = _find(context.require_run(run), attempt, session)
    summaries = profile_summaries(chosen.run, profile)
    return {
        **_session(run, profile, next(iter(summaries), None)),
        "summaries": [dataclasses.asdict(each) for each in summaries],
        "problems": chosen.run.problems,
    }


@router.get(
    "/runs/{run}/profiles/{session}/stacks",
    response_class=Response,
    responses={200: {"description": "The stacks.", "content": {"text/plain": {}}}},
)
async def get_stacks(
    context: Context,
    run: RunId,
    session: SessionId,
    rank: Annotated[int, Query(ge=0, description="The rank of a part with `has_stacks`.")] = 0,
    host: Annotated[str | None, Query(description="Needed only if several hosts claim the rank.")] = None,
    attempt: AttemptId = None,
) -> Response:
    """Every Python thread's stack, from a capture by duration."""

    def read() -> bytes:
        chosen, profile = _find(context.require_run(run), attempt, session)
        for files in trace_files(chosen.run.source, profile):
            if files.rank == rank and host in (None, files.host):
                try:
                    return files.source.files.read(files.path(STACKS))
                except FileNotFoundError:
                    break
        raise NotFoundError(f"Session {session} has no stacks of rank {rank}. A capture by duration has.")

    return Response(await context.in_thread(read), 200, HEADERS, "text/plain; charset=utf-8")


def _stored_summary(context: RequestContext, run: Run, profile: Profile) -> TraceSummary | None:
    """Returns the stored summary of a session's lowest rank."""
    files = next(iter(trace_files(run.source, profile)), None)
    return known_summary(context, run, files) if files else None


def _find(run: LocatedRun, attempt: str | None, session: str) -> tuple[LocatedAttempt, Profile]:
    for each in [attempt_of(run, attempt)] if attempt else reversed(run.attempts):
        for profile in each.profiles:
            if profile.id == session:
                return each, profile
    raise NotFoundError(f"Run {run.id} has no profile session {session!r}.")


def _session(run_id: str, profile: Profile, summary: TraceSummary | None) -> dict[str, Any]:
    query = urlencode({"attempt": url_segment(profile.attempt), "session": profile.id})
    return {
        **dataclasses.asdict(profile),
        "viewer": profile.path and f"runs/{url_segment(run_id)}/profiles?{query}",
        "summary": summary and dataclasses.asdict(summary),
    }
