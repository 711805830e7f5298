"""The links to TensorBoard and to profiles. Each starts its instance, and redirects to it."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Callable

from fastapi import APIRouter, Response

from mldiag.console.rendering import Notice, redirect, respond, root_of
from mldiag.console.request_context import AttemptSelector, Context, RequestContext, attempt_page
from mldiag.console.viewer_proxy.instance_rights import InstanceRights, instances_of
from mldiag.console.viewer_proxy.vertex_viewer import VertexViewer
from mldiag.model.errors import SettingError, StoreError
from mldiag.model.links import from_url_segment
from mldiag.viewers import subjects, tensorboard, xprof
from mldiag.viewers.errors import LimitError
from mldiag.viewers.located import LocatedAttempt, LocatedRun, polling_interval
from mldiag.viewers.subjects import ViewRequest

_DIRECTORIES_NAMED = 5

router = APIRouter()


@router.get("/runs/{run}/tensorboard")
async def open_tensorboard(context: Context) -> Response:
    selector = AttemptSelector.of(context.request)
    run, attempt = await context.in_thread(lambda: context.require_attempt(selector))
    if context.request.query_params.get("backend", context.options.tensorboard_backend) == "vertex":
        viewer, key = context.service(VertexViewer), ("vertex", context.principal.name, run.id)
        address = await context.console.single_flight.wait(
            key, "Sending the run to Google", lambda: viewer.address(run)
        )
        return redirect(address)
    return await _open_scalars(context, subjects.of_run(run), attempt, selector.names_attempt)


@router.get("/tensorboard")
async def open_several(context: Context) -> Response:
    query = context.request.query_params
    chosen, tasks = (
        [from_url_segment(each) for each in query.getlist(key) if each] for key in ("run", "pipeline_run_of")
    )
    if bool(chosen) + len(tasks) != 1:
        raise SettingError("Name runs with ?run=RUN&run=RUN, or one pipeline run with ?pipeline_run_of=RUN.")

    def started(run_id: str) -> LocatedRun:
        return context.require_attempt(AttemptSelector(run_id))[0]

    def gather() -> ViewRequest:
        if chosen:
            return subjects.of_runs(chosen, started)
        return subjects.of_pipeline_run(
            started(tasks[0]), context.resolve_run, context.settings, context.options
        )

    view = await context.in_thread(gather)
    return await _open_scalars(context, view, view.runs[0].attempts[-1], alone=False)


@router.get("/runs/{run}/profiles")
async def open_profile(context: Context) -> Response:
    selector, asked = AttemptSelector.of(context.request), context.request.query_params.get("session")

    def find() -> tuple[LocatedRun, LocatedAttempt, str]:
        run, attempt = context.require_attempt(selector)
        session = asked or attempt.newest_good_session()
        if session is None or not attempt.traces(session):
            lack = f"has no finished profile {session}" if session else "has no finished profile"
            raise _nothing_to_show(run, attempt, "No profile", lack, _why_no_profile(attempt))
        return run, attempt, session

    run, attempt, session = await context.in_thread(find)
    view, instances = subjects.of_run(run), context.service(instances_of)

    def start() -> str:
        opened = instances.open(
            xprof.XPROF, view, context.principal.name, session=(attempt.attempt.id, session)
        )
        return opened.instance.address + xprof.landing_url(attempt, session)

    return await _start_and_redirect(context, "XProf", view, start)


async def _open_scalars(
    context: RequestContext, view: ViewRequest, attempt: LocatedAttempt, alone: bool
) -> Response:
    """Redirects to TensorBoard, or explains that there are no metrics or no room for an instance."""
    instances = context.service(instances_of)

    def start() -> str:
        opened = instances.open(tensorboard.TENSORBOARD, view, context.principal.name)
        shown = [label for labels in opened.attempts_shown.values() for label in labels]
        if attempt.label in shown if alone else shown:
            return opened.instance.address + tensorboard.landing_url(attempt, alone)
        if not (opened.instance.useful or any(run.running for run in view.runs)):
            instances.stop(opened.instance, "empty")
        if opened.problems:
            raise StoreError(opened.problems[0])
        awaited = next((run for run in view.runs if run.running and not alone), None)
        about = awaited.attempts[-1] if awaited else attempt
        raise _nothing_to_show(awaited or view.runs[0], about, "No metrics", "has stored no metrics")

    try:
        return await _start_and_redirect(context, "TensorBoard", view, start)
    except LimitError as error:
        own = await asyncio.to_thread(InstanceRights(context).describe, error.instances)
        values = {"message": str(error), "instances": own, "wanted": view.subject.title}
        return respond(context.request, "instance_limit.html", values, 409)


async def _start_and_redirect(
    context: RequestContext, title: str, view: ViewRequest, start: Callable[[], str]
) -> Response:
    key = ("start", context.principal.name, str(context.request.url))
    try:
        address = await context.console.single_flight.wait(key, f"Starting {title}", start)
    except Notice as notice:
        if notice.status != 503:
            raise
        directories = (run.attempts[-1].run.tensorboard_dir for run in view.runs[:_DIRECTORIES_NAMED])
        details = tuple(f"Summary directory: {each}" for each in directories)
        raise dataclasses.replace(notice, details=details) from None
    return redirect(root_of(context.request) + address)


def _nothing_to_show(
    run: LocatedRun, attempt: LocatedAttempt, title: str, lack: str, details: tuple[str, ...] = ()
) -> Notice:
    state, subject, refresh = attempt.attempt.state, f"{attempt.title} of {attempt.run.name}", None
    text = f"{subject} has ended ({state}), and {lack}."
    if state == "running":
        text = f"{subject} is running, and {lack} yet. This page will continue automatically."
        title, refresh = f"{title} yet", polling_interval(run)
    return Notice(title, text, refresh=refresh, details=details, run_page=attempt_page(attempt))


def _why_no_profile(attempt: LocatedAttempt) -> tuple[str, ...]:
    if attempt.profiles:
        return tuple(
            f"{each.id}: {each.state}" + (f" ({each.reason})" if each.reason else "")
            for each in attempt.profiles
        )
    schedule, step = attempt.run.info(attempt.attempt.id).profile, attempt.attempt.step
    if schedule == "off":
        return ('None is scheduled. Ask for one with profile="auto" on the task, or --profile auto.',)
    reached = "No step has been seen." if step is None else f"The last step is {step}."
    return (f"The schedule is {schedule}. {reached}",)
