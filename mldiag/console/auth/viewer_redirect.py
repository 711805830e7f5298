"""Redirects from a console in Airflow to the viewers' own server (``viewer_url``), with a signed link."""

from __future__ import annotations

import re
from urllib.parse import quote

from fastapi import Request, Response

from mldiag.console.auth.origins import requested_site, site_of
from mldiag.console.auth.signed_links import VIEWER_PAGES, VIEWER_RESOURCES, LinkTarget, Pipelines, SignedLink
from mldiag.console.rendering import Notice, path_of, redirect, relative_url
from mldiag.console.request_context import AttemptSelector, RequestContext
from mldiag.model.errors import SettingError
from mldiag.model.links import from_url_segment
from mldiag.settings import ConsoleSettings
from mldiag.viewers.subjects import MAX_RUNS

_MAX_TOKEN_IN_URL = 3000  # reverse proxies refuse a response whose headers exceed 4 kB


def check_settings(options: ConsoleSettings, request: Request | None = None) -> None:
    """Raises SettingError unless ``viewer_url`` and ``viewer_secret`` are safe to use."""
    if bool(options.viewer_url) != bool(options.viewer_secret):
        raise SettingError("viewer_url and viewer_secret work only together. Set both, or neither.")
    own = (site_of(options.airflow_url), requested_site(request.headers) if request else None)
    if (viewers := site_of(options.viewer_url)) and viewers.name in [site.name for site in own if site]:
        raise SettingError(
            f"viewer_url has Airflow's own host name, {viewers.name}. Browsers send the login cookie to all "
            "ports of a host name, so give the viewers' server a name of its own."
        )


async def redirect_to_viewers(context: RequestContext) -> Response | None:
    """Checks the user's rights and redirects. Returns None if the request is not for a viewer."""
    request, options = context.request, context.options
    path = path_of(request)
    if VIEWER_RESOURCES.fullmatch(path):
        text = f"Viewers are served by {options.viewer_url}. Open them from a run, or from TensorBoards."
        raise Notice("Not served here", text, status=404)
    page = VIEWER_PAGES.fullmatch(path)
    if page is None:
        return None
    if request.method != "GET":
        raise Notice("Method Not Allowed", "This address is a link to follow.", status=405)
    check_settings(options, request)
    link = await context.in_thread(lambda: _signed_link(context, page), "Checking your rights")
    token, entry_url = link.sign(options.viewer_secret or ""), f"{options.viewer_url}/enter"
    if len(token) <= _MAX_TOKEN_IN_URL:
        return redirect(f"{entry_url}?link={token}")
    return context.page("viewer_redirect.html", {"entry_url": entry_url, "link": token})


def _signed_link(context: RequestContext, page: re.Match[str]) -> SignedLink:
    """Grants only the pipelines that the page shows, since third-party scripts may run there."""
    request, principal = context.request, context.principal
    reads: Pipelines
    if page["run"]:
        request.scope["path_params"] = {"run": page["run"]}
        reads = frozenset(context.require_attempt(AttemptSelector.of(request))[0].pipelines)
    elif page[0] == "/tensorboard":
        named = {*request.query_params.getlist("run"), *request.query_params.getlist("pipeline_run_of")}
        if len(named) > MAX_RUNS:
            raise SettingError(f"That is {len(named)} runs. Choose at most {MAX_RUNS}.")
        runs = (context.require_run(from_url_segment(segment)) for segment in named - {""})
        reads = frozenset(each for run in runs for each in run.pipelines)
    else:
        reads = principal.readable()
    if reads is None:
        edits: Pipelines = None if principal.is_admin else frozenset()
    else:
        edits = frozenset(filter(principal.may_edit, reads))
    return SignedLink(
        LinkTarget(_root_of(context), relative_url(request)), principal.name, principal.is_admin, reads, edits
    )


def _root_of(context: RequestContext) -> str:
    public = context.options.airflow_url or ""
    scheme, _, host = (public if site_of(public) else str(context.request.url)).split("/")[:3]
    return f"{scheme}//{host}{quote(context.request.scope.get('root_path', ''))}/"
