"""Profile sessions: reading them, and asking for one."""

from __future__ import annotations

import dataclasses
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, Path, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from mldiag.analysis import profile_summaries
from mldiag.console.rendering import HEADERS, as_json
from mldiag.console.request_context import AttemptId, RunId, Visiting, attempt_of
from mldiag.console.session_summaries import session_summaries_of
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
from mldiag.viewers.located import LocatedAttempt, LocatedRun

router = APIRouter(tags=["Profiles"])
SessionId = Annotated[str, Path(description="A session's id, which is unique in its attempt.")]


class Session(BaseModel):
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
    viewer: str | None = Field(description="The address that opens it in XProf, below the console's.")
    summary: TraceSummary | None = Field(description="That of its lowest rank.")


class Sessions(BaseModel):
    total: int
    sessions: list[Session]


class SessionDetails(Session):
    summaries: list[TraceSummary] = Field(description="One for each rank.")
    problems: list[str]


class CaptureRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    duration: str | float | None = Field(None, description="Such as `2s`, or seconds. Give this or `steps`.")
    steps: int | None = Field(None, ge=1, le=MOST_STEPS)
    hosts: list[str] = Field([], max_length=10_000, description="Of the running attempt; by default, all.")
    ranks: str = Field("all", max_length=2000)
    options: str = Field("", max_length=2000, description="Profiler options, such as `python,memory`.")


@router.get("/runs/{run}/profiles", response_model=Sessions)
async def list_sessions(
    visit: Visiting,
    run: RunId,
    attempt: AttemptId = None,
    limit: Annotated[int, Query(ge=1, le=100, description="The most to give.")] = 20,
    offset: Annotated[int, Query(ge=0, le=10**9, description="How many to skip.")] = 0,
) -> Response:
    """The sessions of all attempts, the newest first, with the summaries that are stored."""

    def read() -> dict[str, Any]:
        located, summaries = visit.open(run), visit.console.part(session_summaries_of)
        attempts = [attempt_of(located, attempt)] if attempt else located.attempts
        found = [(each.run, profile) for each in attempts for profile in each.profiles][::-1]
        page = [_session(run, p, summaries.of(stored, p)) for stored, p in found[offset : offset + limit]]
        return {"total": len(found), "sessions": page}

    return as_json(await visit.patiently(read))


@router.post("/runs/{run}/profiles", response_model=Session, status_code=201)
async def capture(visit: Visiting, run: RunId, wanted: CaptureRequest) -> Response:
    """Asks the running job for a capture. It needs edit rights, and answers 409 if the job has ended."""
    if (wanted.duration is None) == (wanted.steps is None):
        raise SettingError("Give either a duration, such as 2s, or a number of steps, such as 5.")
    length = Length(wanted.steps, None if wanted.duration is None else parse_duration(wanted.duration))

    def ask() -> dict[str, Any]:
        newest = visit.open(run, edit=True).attempts[-1]
        session = ask_for_capture(newest.run, length, wanted.hosts, wanted.ranks, wanted.options)
        return _session(run, _find(visit.open(run), newest.attempt.id, session)[1], None)

    return as_json(await visit.patiently(ask, "Asking the job"), 201)


@router.get("/runs/{run}/profiles/{session}", response_model=SessionDetails)
async def get_session(visit: Visiting, run: RunId, session: SessionId, attempt: AttemptId = None) -> Response:
    """One session, with every rank's summary. One that is not stored is worked out from the trace."""

    def read() -> dict[str, Any]:
        chosen, profile = _find(visit.open(run), attempt, session)
        summaries = profile_summaries(chosen.run, profile)
        return {
            **_session(run, profile, next(iter(summaries), None)),
            "summaries": [dataclasses.asdict(each) for each in summaries],
            "problems": chosen.run.problems,
        }

    return as_json(await visit.patiently(read, "Reading the traces"))


@router.get(
    "/runs/{run}/profiles/{session}/stacks",
    response_class=Response,
    responses={200: {"description": "The stacks.", "content": {"text/plain": {}}}},
)
async def get_stacks(
    visit: Visiting,
    run: RunId,
    session: SessionId,
    rank: Annotated[int, Query(ge=0, description="That of a part with `has_stacks`.")] = 0,
    host: Annotated[str | None, Query(description="Needed only if several hosts claim the rank.")] = None,
    attempt: AttemptId = None,
) -> Response:
    """Every Python thread's stack, from a capture by duration."""

    def read() -> bytes:
        chosen, profile = _find(visit.open(run), attempt, session)
        for files in trace_files(chosen.run.source, profile):
            if files.rank == rank and host in (None, files.host):
                try:
                    return files.source.files.read(files.path(STACKS))
                except FileNotFoundError:
                    break
        raise NotFoundError(f"Session {session} has no stacks of rank {rank}. A capture by duration has.")

    return Response(await visit.patiently(read), 200, HEADERS, "text/plain; charset=utf-8")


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
