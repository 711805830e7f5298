"""One request by one visitor. Routes reach runs through it, and so never without a check."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, TypeVar

from fastapi import Depends, Path, Query, Request, Response

from mldiag.console.auth.principals import Principal
from mldiag.console.choice import Choice
from mldiag.console.rendering import Notice, respond
from mldiag.console.state import Console
from mldiag.model.errors import NotFoundError
from mldiag.model.identity import Pipeline
from mldiag.model.links import from_url_segment, task_url
from mldiag.store.formats.records import Info
from mldiag.viewers.located import LocatedAttempt, LocatedRun, locate

Result = TypeVar("Result")


class RequestContext:
    def __init__(self, request: Request, console: Console, visitor: Principal) -> None:
        self.request, self.console, self.visitor = request, console, visitor
        self.settings, self.options = console.settings, console.options

    async def patiently(self, work: Callable[[], Result], doing: str = "Reading the store") -> Result:
        """For all that may block. Slow work answers 503 and goes on, and the same request collects it."""
        request = self.request
        key = (self.visitor.name, request.method, str(request.url), await request.body())
        return await self.console.patience.wait(key, doing, work)

    def require(self, pipelines: Iterable[Pipeline | None], edit: bool = False) -> None:
        for pipeline in pipelines:
            if not self.visitor.may_read(pipeline):
                raise Notice("No access", "You may not read the pipeline of this run.", status=403)
            if edit and not self.visitor.may_edit(pipeline):
                raise Notice("No access", "This needs the right to edit the run's pipeline.", status=403)

    def locate(self, run_id: str, edit: bool = False) -> LocatedRun:
        """It has no attempts if it has not started. Blocks."""
        run = locate(self.settings, run_id)
        self.require(run.pipelines, edit)
        return run

    def open(self, run_id: str, edit: bool = False) -> LocatedRun:
        """For the API: one that has not started is not found. Blocks."""
        run = self.locate(run_id, edit)
        if not run.attempts:
            raise NotFoundError(f"There is no run {run_id!r}.")
        return run

    def follow(self, choice: Choice) -> tuple[LocatedRun, LocatedAttempt]:
        """For pages: raises a Notice that waits for one that has not started. Blocks."""
        run = self.locate(choice.run_id)
        return run, choice.attempt_in(run, self.settings)

    def task_url(self, attempt: LocatedAttempt, info: Info) -> str | None:
        """From the settings, or else as the task recorded it."""
        recorded = info.task_url if str(info.task_url).startswith(("http://", "https://")) else None
        return task_url(attempt.run.task, self.options.airflow_url, self.options.kfp_url) or recorded

    def page(self, template: str, values: Mapping[str, Any], refresh: float | None = None) -> Response:
        return respond(self.request, template, values, refresh=refresh)


async def _visit(request: Request) -> RequestContext:
    console: Console = request.app.state.console
    request.state.visitor = visitor = await console.admit(request)
    return RequestContext(request, console, visitor)


async def _run_id(
    run: Annotated[str, Path(description="The run's id, percent-encoded with `~` in place of `%`.")],
) -> str:
    return from_url_segment(run)


def attempt_of(run: LocatedRun, attempt_id: str | None) -> LocatedAttempt:
    """By default, the newest."""
    if attempt := run.choose(attempt_id=attempt_id or None):
        return attempt
    known = ", ".join(each.attempt.id for each in run.attempts)
    raise NotFoundError(f"Run {run.id} has no attempt {attempt_id!r}. It has: {known}.")


ADMITTED = Depends(_visit)
Visiting = Annotated[RequestContext, ADMITTED]
RunId = Annotated[str, Depends(_run_id)]
AttemptId = Annotated[str | None, Query(description="An attempt's id.")]
