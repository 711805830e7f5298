"""Requests for captures whose steps are not fixed in advance: on demand, by the clock, or on a slowdown.

Ranks receive a request at different moments. So that they still capture the same steps, one of them leads: it
chooses a first step far enough ahead, and passes the request on as ``settled``.
"""

from __future__ import annotations

from dataclasses import dataclass

NEWS_FILE = "news"  # in a spool: replaced when a request's state changes, so that the agent ships at once
DEFAULT_TIMEOUT = 60.0
MOST_STEPS = 1_000_000
_SETTLED_SUFFIX = ".settled.json"


@dataclass(frozen=True)
class Request:
    """A request for one profile session. Its fields are stored as JSON."""

    session: str
    trigger: str
    requested_at: float
    steps: int | None = None
    seconds: float | None = None
    timeout: float = DEFAULT_TIMEOUT  # how long it may wait to start
    writers: list[str] | None = None  # the agents that it is meant for; None for all
    ranks: str = "all"
    options: str = ""
    leader: int | None = None  # None: each rank starts as soon as it can
    leader_writer: str | None = None
    settled: bool = False
    first_step: int | None = None
    why: str | None = None  # what triggered it

    @property
    def file_name(self) -> str:
        return self.session + (_SETTLED_SUFFIX if self.settled else ".json")

    @property
    def expires_at(self) -> float:
        return self.requested_at + self.timeout


def is_settled_file(name: str) -> bool:
    return name.endswith(_SETTLED_SUFFIX)


def polling_seconds(store: str) -> float:
    """How often an agent looks for requests."""
    return 3.0 if "://" in store else 0.2


def lead_seconds(store: str) -> float:
    """Return how long a settled request may take to reach every rank."""
    return 5.0 if "://" in store else 1.0
