"""Authenticates console requests as Airflow users, with their rights on DAGs."""

from __future__ import annotations

import asyncio
import functools
import math
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, urlencode

from cachetools import TTLCache
from fastapi import Request

from airflow_provider_mldiag.console import address, auth
from mldiag.console.auth.principals import Principal
from mldiag.console.rendering import EarlyResponse, Notice, accepts_html, redirect, relative_url
from mldiag.model.identity import Pipeline
from mldiag.settings import ConsoleSettings, Settings

_SECONDS_REMEMBERED = 5.0


class AirflowUser(Principal):
    """An Airflow user. It caches the auth manager's answers, since a viewer makes dozens of requests."""

    def __init__(self, user: Any, deployment: str, admins: tuple[str, ...]) -> None:
        name = user.get_name()
        super().__init__(name, is_admin=name in admins or auth.is_admin(user))
        self._user, self._deployment = user, deployment
        self._may = functools.cache(self._ask)
        self._listed: set[str] | None = None

    def may_read(self, pipeline: Pipeline | None) -> bool:
        return self._may(auth.may_read, pipeline)

    def may_edit(self, pipeline: Pipeline | None) -> bool:
        return self.may_read(pipeline) and self._may(auth.may_edit, pipeline)

    def readable(self) -> frozenset[Pipeline] | None:
        if self._listed is None:
            self._listed = auth.readable_dag_ids(self._user)
        if self.is_admin and self._listed >= auth.all_dag_ids():
            return None
        return frozenset(Pipeline("airflow", self._deployment, dag_id) for dag_id in self._listed)

    def _ask(self, ask: Callable[[Any, str], bool], pipeline: Pipeline | None) -> bool:
        # Another deployment's DAG of the same name is another DAG.
        if pipeline is None or (pipeline.orchestrator, pipeline.deployment) != ("airflow", self._deployment):
            return self.is_admin
        return ask(self._user, pipeline.name)


class AirflowAuthenticator:
    """Identifies the Airflow user of each request, and reuses their rights for a few seconds."""

    def __init__(self, settings: Settings, options: ConsoleSettings) -> None:
        self._deployment, self._admins = settings.deployment, options.console_admins
        self._recent: TTLCache[object, AirflowUser] = TTLCache(math.inf, _SECONDS_REMEMBERED)

    async def authenticate(self, request: Request) -> Principal:
        user = await auth.user_of(request)  # each time, so that signing out takes effect at once
        if user is None:
            raise _login_required(request)
        # Roles may be part of the token, so one user's tokens can differ in their rights.
        key = (user.get_id(), request.headers.get("authorization"), request.headers.get("cookie"))
        if (principal := self._recent.get(key)) is None:
            principal = await asyncio.to_thread(AirflowUser, user, self._deployment, self._admins)
            self._recent[key] = principal
        return principal


def _login_required(request: Request) -> Exception:
    if not accepts_html(request):
        text = "Reload the page to sign in. A program sends Airflow's token as `Authorization: Bearer TOKEN`."
        return Notice("Not signed in to Airflow", text, status=401)
    if request.headers.get("sec-fetch-dest") == "iframe":  # identity providers refuse to be framed
        return Notice(
            "Your Airflow login has ended", "Reload the browser's tab to sign in again.", status=401
        )
    root = quote(request.scope["root_path"])
    login = f"{root.removesuffix(address.PREFIX)}/api/v2/auth/login"
    return EarlyResponse(redirect(f"{login}?{urlencode({'next': f'{root}/{relative_url(request)}'})}"))
