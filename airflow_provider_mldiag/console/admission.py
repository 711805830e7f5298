"""Airflow's users as the console's visitors."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import Request

from airflow_provider_mldiag.console import address, auth
from mldiag.console.auth.answers import Detour, address_of, redirect, wants_a_page
from mldiag.console.auth.principals import Principal
from mldiag.console.rendering import Notice
from mldiag.model.identity import Pipeline
from mldiag.settings import ConsoleSettings, Settings

_SECONDS_REMEMBERED = 5.0


class AirflowUser(Principal):
    """Remembers the auth manager's answers, because a viewer's page makes dozens of requests."""

    def __init__(self, user: Any, deployment: str, admins: tuple[str, ...]) -> None:
        name = user.get_name()
        super().__init__(name, is_admin=name in admins or auth.is_admin(user))
        self._user, self._deployment = user, deployment
        self._answers: dict[tuple[object, str], bool] = {}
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

    def _may(self, ask: Callable[[Any, str], bool], pipeline: Pipeline | None) -> bool:
        # Another deployment's DAG of the same name is another DAG.
        if pipeline is None or (pipeline.orchestrator, pipeline.deployment) != ("airflow", self._deployment):
            return self.is_admin
        if (ask, pipeline.name) not in self._answers:
            self._answers[ask, pipeline.name] = ask(self._user, pipeline.name)
        return self._answers[ask, pipeline.name]


class Users:
    def __init__(self, settings: Settings, options: ConsoleSettings) -> None:
        self._deployment, self._admins = settings.deployment, options.console_admins
        self._recent: dict[tuple[str | None, ...], tuple[float, AirflowUser]] = {}

    async def admit(self, request: Request) -> Principal:
        user = await auth.user_of(request)  # each time, so that signing out counts at once
        if user is None:
            raise _to_the_login(request)
        now = time.monotonic()
        self._recent = {key: each for key, each in self._recent.items() if each[0] > now}
        # Roles may be part of the token, so one user's tokens can differ in their rights.
        key = (user.get_id(), request.headers.get("authorization"), request.headers.get("cookie"))
        if known := self._recent.get(key):
            return known[1]
        visitor = await asyncio.to_thread(AirflowUser, user, self._deployment, self._admins)
        self._recent[key] = (now + _SECONDS_REMEMBERED, visitor)
        return visitor


def _to_the_login(request: Request) -> Exception:
    if not wants_a_page(request):
        text = "Reload the page to sign in. A program sends Airflow's token as `Authorization: Bearer TOKEN`."
        return Notice("Not signed in to Airflow", text, status=401)
    if request.headers.get("sec-fetch-dest") == "iframe":  # identity providers refuse to be framed
        return Notice(
            "Your Airflow login has ended", "Reload the browser's tab to sign in again.", status=401
        )
    root = quote(request.scope["root_path"])
    login = f"{root.removesuffix(address.PREFIX)}/api/v2/auth/login"
    return Detour(redirect(f"{login}?{urlencode({'next': f'{root}/{address_of(request)}'})}"))
