"""Who makes a request and what they may do. The code that hosts the console supplies an authenticator."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from fastapi import Request

from mldiag.model.identity import Pipeline
from mldiag.settings import local_user


class Principal:
    """An authenticated user. This base class may do everything; subclasses restrict that, and may block.

    A pipeline of None represents the runs that belong to no pipeline.
    """

    def __init__(self, name: str, *, is_admin: bool = True) -> None:
        self.name = name  # unique: it owns instances
        self.is_admin = is_admin  # may stop and delete what others own

    def may_read(self, pipeline: Pipeline | None) -> bool:
        return True

    def may_edit(self, pipeline: Pipeline | None) -> bool:
        return True

    def readable(self) -> frozenset[Pipeline] | None:
        """Returns the pipelines to list, or None for all runs. A set excludes runs without a pipeline."""
        return None


# Raises Notice or EarlyResponse to refuse a request.
Authenticator = Callable[[Request], Awaitable[Principal]]
PRINCIPAL_KEY = "mldiag.principal"  # in a request's scope


async def as_local_user(request: Request) -> Principal:
    return Principal(local_user())
