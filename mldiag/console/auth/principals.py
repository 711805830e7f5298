"""Who is asking, and what they may do. Whoever serves the console says how a request names its visitor."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

from fastapi import Request

from mldiag.model.identity import Pipeline
from mldiag.settings import local_user


class Principal:
    """May do everything. Subclasses narrow that, and their methods may block.

    A pipeline of None stands for runs that belong to none.
    """

    def __init__(self, name: str, *, is_admin: bool = True) -> None:
        self.name = name  # unique: it owns instances
        self.is_admin = is_admin  # may stop and delete what others own

    def may_read(self, pipeline: Pipeline | None) -> bool:
        return True

    def may_edit(self, pipeline: Pipeline | None) -> bool:
        return True

    def readable(self) -> frozenset[Pipeline] | None:
        """For lists. None is every run; a set leaves out the runs that belong to no pipeline."""
        return None


# Raises Notice to turn a request away.
Admission = Callable[[Request], Awaitable[Principal]]
ADMITTED_AS = "mldiag.visitor"  # in a request's scope


def once(admit: Admission) -> Admission:
    """Both the gate and the route ask who it is, and finding out may be costly."""

    async def admit_once(request: Request) -> Principal:
        return request.scope.get(ADMITTED_AS) or await admit(request)

    return admit_once


async def admit_everyone(request: Request) -> Principal:
    return Principal(local_user())
