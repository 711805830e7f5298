"""What a route handler gets for each request. Handlers reach runs only through it, so rights are checked."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, cast

from fastapi import Depends, Path, Query, Request, Response

from mldiag.console.auth.principals import PRINCIPAL_KEY, Principal
from mldiag.console.rendering import Notice, as_json, respond
from mldiag.console.state import Console, Memoizer, log_metrics_of
from mldiag.logs.current import has_stored_log_metrics, without_outdated
from mldiag.model.errors import NotFoundError, StoreError
from mldiag.model.identity import Pipeline
from mldiag.model.links import from_url_segment, task_url, url_segment
from mldiag.settings import Settings
from mldiag.store.formats.records import Info
from mldiag.viewers.located import LocatedAttempt, LocatedRun, assemble, locate

Result = TypeVar("Result")
ENCODED = "percent-encoded with `~` in place of `%`."


@dataclass(frozen=True)
class AttemptSelector:
    """The run, and optionally the try or attempt, that a page's URL names."""

    run_id: str
    try_number: int | None = None
    attempt_id: str | None = None

    @classmethod
    def of(cls, request: Request) -> AttemptSelector:
        number, attempt = request.query_params.get("try"), request.query_params.get("attempt")
        if number and not re.fullmatch(r"[0-9]{1,9}", number):
            raise Notice("The address is wrong", f"A try is a number such as 1, not {number!r}.", status=400)
        run_id = from_url_segment(request.path_params["run"])
        return cls(run_id, int(number or 0) or None, from_url_segment(attempt) if attempt else None)

    @property
    def names_attempt(self) -> bool:
        return self.try_number is not None or self.attempt_id is not None

    def attempt_in(self, run: LocatedRun, settings: Settings) -> LocatedAttempt:
        """Returns the selected attempt, or raises a Notice that refreshes until it starts."""
        attempt = run.choose(self.try_number, self.attempt_id)
        if attempt:
            return attempt
        if run.refusal:
            raise StoreError(run.refusal)
        refresh = 2 if settings.store_is_local else 10
        if not run.attempts:
            raise Notice(
                "Waiting for the run to start",
                f"Run {self.run_id} is not in {settings.store} yet. This page opens it as soon as it is.",
                refresh=refresh,
                details=(
                    "If the task has ended, no run will come: it was skipped, it failed before its job "
                    "began, or it stored its run elsewhere. Its state and its log say which.",
                ),
            )
        wanted = f"try {self.try_number}" if self.try_number else f"attempt {self.attempt_id}"
        raise Notice(
            f"Waiting for {wanted} to start",
            f"{run.attempts[-1].run.name} has no {wanted} yet. This page opens it as soon as it has.",
            refresh=refresh,
            details=tuple(f"{each.title}: {each.attempt.state}" for each in run.attempts),
            run_page=f"runs/{url_segment(run.id)}",
        )


def attempt_page(attempt: LocatedAttempt) -> str:
    """Returns the URL of an attempt's page, relative to the console's root."""
    return f"runs/{url_segment(attempt.run.id)}?attempt={url_segment(attempt.attempt.id)}"


class RequestContext:
    """One authenticated request. Its methods that return runs block, so call them in a thread."""

    def __init__(self, request: Request, console: Console, principal: Principal) -> None:
        self.request, self.console, self.principal = request, console, principal
        self.settings, self.options = console.settings, console.options

    def service(self, factory: Callable[[Console], Result]) -> Result:
        return self.console.service(factory)

    def cached(
        self, cache: Callable[[Console], Memoizer], key: Hashable, compute: Callable[[], Result]
    ) -> Result:
        return cast(Result, self.service(cache)(key, compute))

    async def in_thread(self, work: Callable[[], Result], activity: str = "Reading the store") -> Result:
        """Runs blocking work. If it is slow the response is 503, and a repeated request gets the result."""
        request = self.request
        key = (self.principal.name, request.method, str(request.url), await request.body())
        return await self.console.single_flight.wait(key, activity, work)

    def require_access(self, pipelines: Iterable[Pipeline | None], edit: bool = False) -> None:
        """Raises a 403 Notice unless the user may read, or edit, all of these pipelines."""
        for pipeline in pipelines:
            if not self.principal.may_read(pipeline):
                raise Notice("No access", "You may not read the pipeline of this run.", status=403)
            if edit and not self.principal.may_edit(pipeline):
                raise Notice("No access", "This needs the right to edit the run's pipeline.", status=403)

    def resolve_run(self, run_id: str, edit: bool = False) -> LocatedRun:
        """Returns a run that the user may access. It has no attempts if it has not started."""
        run = locate(self.settings, run_id)
        self.require_access(run.pipelines, edit)
        if any(map(has_stored_log_metrics, run.stored)):
            current = [without_outdated(each, self.service(log_metrics_of)) for each in run.stored]
            return assemble(run_id, current, run.refusal)
        return run

    def require_run(self, run_id: str, edit: bool = False) -> LocatedRun:
        """Like ``resolve_run``, but raises NotFoundError if the run has not started. For the API."""
        run = self.resolve_run(run_id, edit)
        if not run.attempts:
            raise NotFoundError(f"There is no run {run_id!r}.")
        return run

    def require_attempt(self, selector: AttemptSelector) -> tuple[LocatedRun, LocatedAttempt]:
        """Returns a run and attempt, or raises a Notice that waits for them to start. For pages."""
        run = self.resolve_run(selector.run_id)
        run = self.console.check_with_orchestrator(self.principal, run, selector.try_number)
        return run, selector.attempt_in(run, self.settings)

    def task_url(self, attempt: LocatedAttempt, info: Info) -> str | None:
        """Returns the task's URL in its orchestrator: from the settings, or else as recorded."""
        recorded = info.task_url if str(info.task_url).startswith(("http://", "https://")) else None
        task = attempt.run.task
        if recorded and task and task.iteration:  # only the worker knows the address of an iteration
            return recorded
        return task_url(task, self.options.airflow_url, self.options.kfp_url) or recorded

    def page(self, template: str, values: Mapping[str, Any], refresh: float | None = None) -> Response:
        return respond(self.request, template, values, refresh=refresh)


def json_route(
    activity: str = "Reading the store", status: int = 200
) -> Callable[[Callable[..., Any]], Callable[..., Awaitable[Response]]]:
    """Turns a blocking function that takes ``context`` into a handler that sends its result as JSON."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Awaitable[Response]]:
        async def handler(**arguments: Any) -> Response:
            context: RequestContext = arguments["context"]
            return await context.in_thread(lambda: as_json(function(**arguments), status), activity)

        # Not functools.wraps: FastAPI's versions differ in whether they look at the wrapped function.
        handler.__name__, handler.__doc__ = function.__name__, function.__doc__
        handler.__signature__ = inspect.signature(function, eval_str=True)  # type: ignore[attr-defined]
        return handler

    return decorate


async def _context(request: Request) -> RequestContext:
    return RequestContext(request, request.app.state.console, request.scope[PRINCIPAL_KEY])


async def _run_id(
    run: Annotated[str, Path(description=f"The run's id, {ENCODED}")],
) -> str:
    return from_url_segment(run)


async def _pipeline(
    orchestrator: Annotated[str, Path(description="`airflow` or `kfp`.")],
    deployment: Annotated[str, Path(description=f"The deployment's name, {ENCODED}")],
    pipeline: Annotated[str, Path(description=f"The DAG's id or the pipeline's name, {ENCODED}")],
) -> Pipeline:
    return Pipeline(*map(from_url_segment, (orchestrator, deployment, pipeline)))


def attempt_of(run: LocatedRun, attempt_id: str | None) -> LocatedAttempt:
    """Returns the attempt with this id, or by default the newest. Raises NotFoundError."""
    if attempt := run.choose(attempt_id=attempt_id or None):
        return attempt
    known = ", ".join(each.attempt.id for each in run.attempts)
    raise NotFoundError(f"Run {run.id} has no attempt {attempt_id!r}. It has: {known}.")


REQUIRE_CONTEXT = Depends(_context)
Context = Annotated[RequestContext, REQUIRE_CONTEXT]
RunId = Annotated[str, Depends(_run_id)]
NamedPipeline = Annotated[Pipeline, Depends(_pipeline)]
AttemptId = Annotated[str | None, Query(description="An attempt's id.")]
