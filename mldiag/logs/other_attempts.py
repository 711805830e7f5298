"""Finds out whether a search of one attempt's log also matches in the run's other attempts."""

from __future__ import annotations

import dataclasses
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mldiag.logs.entries import Filter
from mldiag.logs.explorer import Explorer
from mldiag.store.attempts import Attempt
from mldiag.store.read.chunks import ChunkCache
from mldiag.store.run import Run

MOST_ATTEMPTS = 10
SECONDS = 2.0


class AttemptMatch(NamedTuple):
    """The result of searching one attempt."""

    attempt: Attempt
    matches: bool | None  # None if it was not searched to its start
    host: str | None  # the host that was searched, or None for all


def search_attempts(
    attempts: Sequence[tuple[Run, Attempt]],
    wanted: Filter,
    cache: ChunkCache | None = None,
) -> Iterator[AttemptMatch]:
    """Searches the newest attempts, each from its end to its last match. Together they get ``SECONDS``."""
    deadline = time.monotonic() + SECONDS
    for done, (run, attempt) in enumerate(reversed(attempts)):
        # A retry often runs on other hosts.
        host = wanted.host if any(each.name == wanted.host for each in attempt.hosts) else None
        left, waiting = deadline - time.monotonic(), min(len(attempts), MOST_ATTEMPTS) - done
        if waiting <= 0 or left <= 0:
            yield AttemptMatch(attempt, None, host)
            continue
        explorer = Explorer(run, attempt.id, dataclasses.replace(wanted, host=host), cache)
        page = explorer.page("end", backward=True, limit=1, seconds=left / waiting)
        matches = True if page.ids else None if page.more else False
        yield AttemptMatch(attempt, matches, host)
