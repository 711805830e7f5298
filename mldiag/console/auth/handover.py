"""In an embedded console with ``viewer_url``: checks the rights, then leads to the viewers' own server."""

from __future__ import annotations

import re
from urllib.parse import quote

from fastapi import Request, Response

from mldiag.console.auth.answers import address_of, redirect
from mldiag.console.auth.grants import VIEWER_PAGES, VIEWER_PARTS, Grant, Pipelines, Way
from mldiag.console.auth.sites import asked_site, site_of
from mldiag.console.choice import Choice
from mldiag.console.rendering import Notice, path_of
from mldiag.console.request_context import RequestContext
from mldiag.model.errors import SettingError
from mldiag.model.links import from_url_segment
from mldiag.settings import ConsoleSettings
from mldiag.viewers.subjects import MOST_RUNS

_LONGEST_IN_AN_ADDRESS = 3000  # reverse proxies refuse an answer whose headers pass 4 kB


def check_settings(options: ConsoleSettings, request: Request | None = None) -> None:
    if bool(options.viewer_url) != bool(options.viewer_secret):
        raise SettingError("viewer_url and viewer_secret work only together. Set both, or neither.")
    own = (site_of(options.airflow_url), asked_site(request.headers) if request else None)
    if (viewers := site_of(options.viewer_url)) and viewers.name in [site.name for site in own if site]:
        raise SettingError(
            f"viewer_url has Airflow's own host name, {viewers.name}. Browsers send the login cookie to all "
            "ports of a host name, so give the viewers' server a name of its own."
        )


async def answer(visit: RequestContext) -> Response | None:
    """None for a request that has nothing to do with viewers."""
    request, options = visit.request, visit.options
    path = path_of(request)
    if VIEWER_PARTS.fullmatch(path):
        text = f"Viewers are served by {options.viewer_url}. Open them from a run, or from TensorBoards."
        raise Notice("Not served here", text, status=404)
    page = VIEWER_PAGES.fullmatch(path)
    if page is None:
        return None
    if request.method != "GET":
        raise Notice("Method Not Allowed", "This address is a link to follow.", status=405)
    check_settings(options, request)
    grant = await visit.patiently(lambda: _grant(visit, page), "Checking your rights")
    link, entrance = grant.sign(options.viewer_secret or ""), f"{options.viewer_url}/enter"
    if len(link) <= _LONGEST_IN_AN_ADDRESS:
        return redirect(f"{entrance}?link={link}")
    return visit.page("handover.html", {"entrance": entrance, "link": link})


def _grant(visit: RequestContext, page: re.Match[str]) -> Grant:
    """Only the pipelines that the page shows: scripts from elsewhere may run where the link leads."""
    request, visitor = visit.request, visit.visitor
    reads: Pipelines
    if page["run"]:
        request.scope["path_params"] = {"run": page["run"]}
        reads = frozenset(visit.follow(Choice.of(request))[0].pipelines)
    elif page[0] == "/tensorboard":
        named = {*request.query_params.getlist("run"), *request.query_params.getlist("pipeline_run_of")}
        if len(named) > MOST_RUNS:
            raise SettingError(f"That is {len(named)} runs. Choose at most {MOST_RUNS}.")
        runs = (visit.open(from_url_segment(segment)) for segment in named - {""})
        reads = frozenset(each for run in runs for each in run.pipelines)
    else:
        reads = visitor.readable()
    if reads is None:
        edits: Pipelines = None if visitor.is_admin else frozenset()
    else:
        edits = frozenset(filter(visitor.may_edit, reads))
    return Grant(Way(_root_of(visit), address_of(request)), visitor.name, visitor.is_admin, reads, edits)


def _root_of(visit: RequestContext) -> str:
    public = visit.options.airflow_url or ""
    scheme, _, host = (public if site_of(public) else str(visit.request.url)).split("/")[:3]
    return f"{scheme}//{host}{quote(visit.request.scope.get('root_path', ''))}/"
