"""What a signed link says: who its holder is, what they may do, and where it leads."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from itsdangerous import URLSafeTimedSerializer

from mldiag.console.auth.principals import Principal
from mldiag.model.identity import Pipeline

LINK_SECONDS = 60
# The pages that start or list viewers, and what those pages then ask for.
VIEWER_PAGES = re.compile(r"/runs/(?P<run>[^/]+)/(tensorboard|profiles)|/tensorboard|/instances")
VIEWER_PARTS = re.compile(r"/(viewers|api/v1/instances)(/.*)?", re.DOTALL)

Pipelines = frozenset[Pipeline | None] | None  # None is all of them


class Way(NamedTuple):
    console: str  # the root of the console that made the link, with its closing slash
    target: str  # relative to the root of either console


@dataclass(frozen=True)
class Grant:
    way: Way
    name: str
    is_admin: bool
    reads: Pipelines
    edits: Pipelines

    def sign(self, secret: str) -> str:
        rights = [None if each is None else _listed(each) for each in (self.reads, self.edits)]
        return signer(secret, "link").dumps([self.way, self.name, self.is_admin, *rights])

    @classmethod
    def of(cls, signed: list[Any]) -> Grant:
        way, name, is_admin, *rights = signed
        reads, edits = (
            None if listed is None else frozenset(each and Pipeline(*each) for each in listed)
            for listed in rights
        )
        return cls(Way(*way), name, is_admin, reads, edits)


class Holder(Principal):
    def __init__(self, grant: Grant) -> None:
        super().__init__(grant.name, is_admin=grant.is_admin)
        self._reads, self._edits = grant.reads, grant.edits

    def may_read(self, pipeline: Pipeline | None) -> bool:
        return self._reads is None or pipeline in self._reads

    def may_edit(self, pipeline: Pipeline | None) -> bool:
        return self._edits is None or pipeline in self._edits

    def readable(self) -> frozenset[Pipeline] | None:
        return None if self._reads is None else frozenset(filter(None, self._reads))


def signer(secret: str, purpose: str) -> URLSafeTimedSerializer:
    """What is signed for one purpose is worthless for another. Each payload is a list that a Way leads."""
    return URLSafeTimedSerializer(
        secret, f"mldiag.{purpose}", signer_kwargs={"digest_method": hashlib.sha256}
    )


def _listed(pipelines: Iterable[Pipeline | None]) -> list[Pipeline | None]:
    return sorted(pipelines, key=lambda each: each or ())  # like names side by side compress well
