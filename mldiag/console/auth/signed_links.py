"""Signed links, which carry a user's name and rights from Airflow to the viewers' server."""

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
# The pages that start or list viewers, and the resources that those pages request.
VIEWER_PAGES = re.compile(r"/runs/(?P<run>[^/]+)/(tensorboard|profiles)|/tensorboard|/instances")
VIEWER_RESOURCES = re.compile(r"/(viewers|api/v1/instances)(/.*)?", re.DOTALL)
# On the viewers' server: where a link is exchanged for a session, and everything within a session.
SESSION_PATHS = re.compile(r"/enter|(?P<prefix>/pass/(?P<token>[^/]+))/.*", re.DOTALL)

Pipelines = frozenset[Pipeline | None] | None  # None is all of them


class LinkTarget(NamedTuple):
    """The page that a link leads to, and the console that can issue a new link to it."""

    console: str  # the root of the console that made the link, with its closing slash
    path: str  # relative to the root of either console


@dataclass(frozen=True)
class SignedLink:
    """The contents of a signed link: its target, its user, and the pipelines they may read and edit."""

    target: LinkTarget
    name: str
    is_admin: bool
    reads: Pipelines
    edits: Pipelines

    def sign(self, secret: str) -> str:
        rights = [None if each is None else _listed(each) for each in (self.reads, self.edits)]
        return signer(secret, "link").dumps([self.target, self.name, self.is_admin, *rights])

    @classmethod
    def of(cls, signed: list[Any]) -> SignedLink:
        target, name, is_admin, *rights = signed
        reads, edits = (
            None if listed is None else frozenset(each and Pipeline(*each) for each in listed)
            for listed in rights
        )
        return cls(LinkTarget(*target), name, is_admin, reads, edits)


class LinkPrincipal(Principal):
    """A user with exactly the rights that their signed link lists."""

    def __init__(self, link: SignedLink) -> None:
        super().__init__(link.name, is_admin=link.is_admin)
        self._reads, self._edits = link.reads, link.edits

    def may_read(self, pipeline: Pipeline | None) -> bool:
        return self._reads is None or pipeline in self._reads

    def may_edit(self, pipeline: Pipeline | None) -> bool:
        return self._edits is None or pipeline in self._edits

    def readable(self) -> frozenset[Pipeline] | None:
        return None if self._reads is None else frozenset(filter(None, self._reads))


def signer(secret: str, purpose: str) -> URLSafeTimedSerializer:
    """Returns a serializer whose signatures are valid for one purpose only."""
    return URLSafeTimedSerializer(
        secret, f"mldiag.{purpose}", signer_kwargs={"digest_method": hashlib.sha256}
    )


def _listed(pipelines: Iterable[Pipeline | None]) -> list[Pipeline | None]:
    return sorted(pipelines, key=lambda each: each or ())  # similar names compress well side by side
