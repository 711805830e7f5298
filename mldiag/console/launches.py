"""The TensorBoard and Profiles links: each starts its viewer, and leads into it."""

from __future__ import annotations

from collections.abc import Callable

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from mldiag.console.choice import Choice, page_of
from mldiag.console.rendering import Notice, root_of
from mldiag.console.state import Console
from mldiag.console.visit import Visit, Visiting
from mldiag.model.errors import StoreError
from mldiag.model.links import url_segment
from mldiag.viewers import tensorboard, xprof
from mldiag.viewers.backend import Backend
from mldiag.viewers.located import LocatedAttempt, LocatedRun, polling_interval
from mldiag.viewers.pool import Limits, Pool
from mldiag.viewers.process import Viewer

_SECONDS_FOR_TRACES = 2.0  # enough for small ones to be in the Profile tab; curves wait for no others
_SECONDS_FOR_A_COPY = 3600.0


router = APIRouter()


@router.get("/runs/{run}/tensorboard")
async def open_tensorboard(visit: Visiting) -> Response:
    return await visit.console.part(Launches).tensorboard(visit)


@router.get("/runs/{run}/profiles")
async def open_profile(visit: Visiting) -> Response:
    return await visit.console.part(Launches).profiles(visit)


def pool_of(console: Console) -> Pool:
    return Pool(console.settings, Limits(idle_seconds=console.options.viewer_idle))


class Launches:
    def __init__(self, console: Console) -> None:
        self._pool, self._patience = console.part(pool_of), console.patience

    async def tensorboard(self, visit: Visit) -> Response:
        choice = Choice.of(visit.request)
        return await self._lead(visit, tensorboard.TENSORBOARD, choice, lambda: self._scalars(visit, choice))

    async def profiles(self, visit: Visit) -> Response:
        choice, session = Choice.of(visit.request), visit.request.query_params.get("session") or None
        return await self._lead(visit, xprof.XPROF, choice, lambda: self._trace(visit, choice, session))

    async def resume(self, visit: Visit, backend: Backend, run_id: str) -> Viewer:
        """For a tab or bookmark whose viewer has stopped since."""

        def start() -> Viewer:
            mirror = self._pool.known_mirror(run_id)
            if mirror is None:
                mirror = self._pool.mirror(visit.follow(Choice(run_id))[0])
            # What it is mainly for must be whole, or it would open on an empty dashboard.
            mirror.refresh(backend.shows[:1], wait=_SECONDS_FOR_A_COPY)
            if problem := mirror.problem(backend.shows[:1]):
                raise StoreError(problem)
            return self._pool.open(backend, mirror)

        return await self._patience.wait((backend.name, run_id), f"Starting {backend.title}", start)

    async def _lead(
        self, visit: Visit, backend: Backend, choice: Choice, start: Callable[[], str]
    ) -> Response:
        landing = await visit.patiently(start, f"Starting {backend.title}")
        address = f"{root_of(visit.request)}viewers/{backend.name}/{url_segment(choice.run_id)}/{landing}"
        return RedirectResponse(address, 302, {"Cache-Control": "no-store"})

    def _scalars(self, visit: Visit, choice: Choice) -> str:
        run, attempt = visit.follow(choice)
        mirror = self._pool.mirror(run)
        mirror.copy_scalars()
        wanted = {each.label for each in ([attempt] if choice.names_an_attempt else run.attempts)}
        if wanted.isdisjoint(folder.partition("/")[0] for folder in mirror.scalar_folders):
            if attempt.run.problems:
                raise StoreError(attempt.run.problems[0])
            raise _nothing_to_show(run, attempt, "No metrics", "has stored no metrics")
        mirror.refresh(["traces"], wait=_SECONDS_FOR_TRACES)
        self._pool.open(tensorboard.TENSORBOARD, mirror)
        return tensorboard.landing(attempt, alone=choice.names_an_attempt)

    def _trace(self, visit: Visit, choice: Choice, session: str | None) -> str:
        run, attempt = visit.follow(choice)
        session = session or attempt.newest_good_session()
        if session is None or not attempt.traces(session):
            lack = f"has no finished profile {session}" if session else "has no finished profile"
            raise _nothing_to_show(run, attempt, "No profile", lack, _why_no_profile(attempt))
        mirror = self._pool.mirror(run)
        mirror.copy_session(attempt, session)
        mirror.refresh(["traces"])
        self._pool.open(xprof.XPROF, mirror)
        return xprof.landing(attempt, session)


def _nothing_to_show(
    run: LocatedRun, attempt: LocatedAttempt, title: str, lack: str, details: tuple[str, ...] = ()
) -> Notice:
    state, subject = attempt.attempt.state, f"{attempt.title} of {attempt.run.name}"
    if state == "running":
        text = f"{subject} is running, and {lack} yet. This page goes on by itself."
        return Notice(
            f"{title} yet", text, refresh=polling_interval(run), details=details, run_page=page_of(attempt)
        )
    return Notice(
        title, f"{subject} has ended ({state}), and {lack}.", details=details, run_page=page_of(attempt)
    )


def _why_no_profile(attempt: LocatedAttempt) -> tuple[str, ...]:
    if attempt.profiles:
        return tuple(
            f"{each.id}: {each.state}" + (f" ({each.reason})" if each.reason else "")
            for each in attempt.profiles
        )
    schedule, step = attempt.run.info(attempt.attempt.id).profile, attempt.attempt.step
    if schedule == "off":
        return ('None is scheduled. Ask for one with profile="100-110" on the task, or --profile 100-110.',)
    reached = "No step has been seen." if step is None else f"The last step is {step}."
    return (f"The schedule is {schedule}. {reached}",)
