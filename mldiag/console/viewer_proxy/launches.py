"""The links to TensorBoard and to profiles: each starts its instance, and leads into it."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Callable

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from mldiag.console.choice import Choice, page_of
from mldiag.console.rendering import Notice, respond, root_of
from mldiag.console.request_context import RequestContext, Visiting
from mldiag.console.viewer_proxy.instance_rights import InstanceRights, instances_of
from mldiag.console.viewer_proxy.vertex_viewer import VertexViewer
from mldiag.model.errors import SettingError, StoreError
from mldiag.model.links import from_url_segment
from mldiag.viewers import subjects, tensorboard, xprof
from mldiag.viewers.errors import LimitError
from mldiag.viewers.located import LocatedAttempt, LocatedRun, polling_interval
from mldiag.viewers.subjects import Showing

_DIRECTORIES_NAMED = 5

router = APIRouter()


@router.get("/runs/{run}/tensorboard")
async def open_tensorboard(visit: Visiting) -> Response:
    choice = Choice.of(visit.request)
    run, attempt = await visit.patiently(lambda: visit.follow(choice))
    if visit.request.query_params.get("backend", visit.options.tensorboard_backend) == "vertex":
        viewer, key = visit.console.part(VertexViewer), ("vertex", visit.visitor.name, run.id)
        address = await visit.console.patience.wait(
            key, "Sending the run to Google", lambda: viewer.address(run)
        )
        return RedirectResponse(address, 302, {"Cache-Control": "no-store"})
    return await _scalars(visit, subjects.of_run(run), attempt, choice.names_an_attempt)


@router.get("/tensorboard")
async def open_several(visit: Visiting) -> Response:
    query = visit.request.query_params
    chosen, tasks = (
        [from_url_segment(each) for each in query.getlist(key) if each] for key in ("run", "pipeline_run_of")
    )
    if bool(chosen) + len(tasks) != 1:
        raise SettingError("Name runs with ?run=RUN&run=RUN, or one pipeline run with ?pipeline_run_of=RUN.")

    def started(run_id: str) -> LocatedRun:
        return visit.follow(Choice(run_id))[0]

    def gather() -> Showing:
        if chosen:
            return subjects.of_runs(chosen, started)
        return subjects.of_pipeline_run(started(tasks[0]), visit.locate, visit.settings, visit.options)

    showing = await visit.patiently(gather)
    return await _scalars(visit, showing, showing.runs[0].attempts[-1], alone=False)


@router.get("/runs/{run}/profiles")
async def open_profile(visit: Visiting) -> Response:
    choice, asked = Choice.of(visit.request), visit.request.query_params.get("session")

    def find() -> tuple[LocatedRun, LocatedAttempt, str]:
        run, attempt = visit.follow(choice)
        session = asked or attempt.newest_good_session()
        if session is None or not attempt.traces(session):
            lack = f"has no finished profile {session}" if session else "has no finished profile"
            raise _nothing_to_show(run, attempt, "No profile", lack, _why_no_profile(attempt))
        return run, attempt, session

    run, attempt, session = await visit.patiently(find)
    showing, instances = subjects.of_run(run), visit.console.part(instances_of)

    def start() -> str:
        opened = instances.open(
            xprof.XPROF, showing, visit.visitor.name, session=(attempt.attempt.id, session)
        )
        return opened.instance.address + xprof.landing(attempt, session)

    return await _lead(visit, "XProf", showing, start)


async def _scalars(visit: RequestContext, showing: Showing, attempt: LocatedAttempt, alone: bool) -> Response:
    instances = visit.console.part(instances_of)

    def start() -> str:
        opened = instances.open(tensorboard.TENSORBOARD, showing, visit.visitor.name)
        shown = [label for labels in opened.attempts_shown.values() for label in labels]
        if attempt.label in shown if alone else shown:
            return opened.instance.address + tensorboard.landing(attempt, alone)
        if not (opened.instance.useful or any(run.running for run in showing.runs)):
            instances.stop(opened.instance, "empty")
        if opened.problems:
            raise StoreError(opened.problems[0])
        awaited = next((run for run in showing.runs if run.running and not alone), None)
        about = awaited.attempts[-1] if awaited else attempt
        raise _nothing_to_show(awaited or showing.runs[0], about, "No metrics", "has stored no metrics")

    try:
        return await _lead(visit, "TensorBoard", showing, start)
    except LimitError as error:
        own = await asyncio.to_thread(InstanceRights(visit).describe, error.instances)
        values = {"message": str(error), "instances": own, "wanted": showing.subject.title}
        return respond(visit.request, "instance_limit.html", values, 409)


async def _lead(visit: RequestContext, title: str, showing: Showing, start: Callable[[], str]) -> Response:
    key = ("start", visit.visitor.name, str(visit.request.url))
    try:
        address = await visit.console.patience.wait(key, f"Starting {title}", start)
    except Notice as notice:
        if notice.status != 503:
            raise
        directories = (run.attempts[-1].run.tensorboard_dir for run in showing.runs[:_DIRECTORIES_NAMED])
        details = tuple(f"Summary directory: {each}" for each in directories)
        raise dataclasses.replace(notice, details=details) from None
    return RedirectResponse(root_of(visit.request) + address, 302, {"Cache-Control": "no-store"})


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
