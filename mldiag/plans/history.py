"""What a choice needs to know of earlier runs, from a store that the caller passes in.

A task that takes a day or a week leaves a claim: an empty file, ``firsts/TASK/PERIOD/TIME-GROUP-RUN``. So the
question "was another run first?" costs one listing and a few statuses, however many runs the store holds.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from mldiag.model.concurrency import at_most
from mldiag.model.errors import StoreError
from mldiag.model.identity import Task

if TYPE_CHECKING:
    from mldiag.store.backends.files import Files
    from mldiag.store.run import Run

PATIENCE = 5.0  # seconds, for all questions together
_START_SECONDS = 300  # how long a claim holds without its run
_CLAIMS_OF_A_GROUP = 4  # of a task mapped a thousand times, these few speak for the rest
_CLAIMS_READ = 8
_CLAIM = re.compile(r"(?P<milliseconds>[0-9]{13})-(?P<group>[0-9a-f]{16})-(?P<run_id>[0-9a-f]{16})")

Answer = TypeVar("Answer")


class History:
    """Every method may raise StoreError, and none waits past ``patience`` from the first question."""

    def __init__(
        self,
        task: Task,
        files: Files,
        read_run: Callable[[Files, str], Run | None],
        *,
        first_try: bool = False,
        patience: float = PATIENCE,
    ) -> None:
        self._files, self._read_run, self._first_try, self._patience = files, read_run, first_try, patience
        group = dataclasses.replace(task, index=None, instance=None)  # its instances in one pipeline run
        self._run_id, self._group = task.run_id, group.run_id
        self._folder = f"firsts/{dataclasses.replace(group, pipeline_run='').run_id}"

    def started_at(self) -> float | None:
        """When this run's first attempt began, if this is a retry."""
        return self._own_run.started_at if self._own_run else None

    def spent(self) -> tuple[int, int]:
        """The captures and bytes that this run's earlier attempts took from its budget."""
        writers = self._own_run.writers() if self._own_run else []
        taken = [(w.attempt, capture) for w in writers for capture in w.captures if capture.uses_budget]
        return len({(attempt, c.session) for attempt, c in taken}), sum(c.size for _, c in taken)

    def claim(self, period: str) -> str | None:
        """Takes the period for this pipeline run, or else returns the id of the run that holds it."""
        folder = f"{self._folder}/{period}"
        names = self._ask(lambda: self._files.names(folder))
        claims = [claim for name in names if (claim := _CLAIM.fullmatch(name))]
        ours = [claim["run_id"] for claim in claims if claim["group"] == self._group]
        for claim in () if ours else reversed(claims[-_CLAIMS_READ:]):
            if self._stands(claim["run_id"], int(claim["milliseconds"]) / 1000):
                return claim["run_id"]
        if self._run_id not in ours and len(ours) < _CLAIMS_OF_A_GROUP:
            name = f"{int(time.time() * 1000):013d}-{self._group}-{self._run_id}"
            self._ask(lambda: self._files.write(f"{folder}/{name}", b""))
        return None

    def _stands(self, run_id: str, claimed_at: float) -> bool:
        """A run that came to a bad end before it captured leaves the period to the next."""
        run = self._run(run_id)
        if run is None:
            return time.time() - claimed_at < _START_SECONDS
        captures = (capture for writer in run.writers() for capture in writer.captures)
        captured = any(capture.uses_budget and capture.trigger != "programmatic" for capture in captures)
        return captured or run.state in ("running", "succeeded")

    @functools.cached_property
    def _own_run(self) -> Run | None:
        return None if self._first_try else self._run(self._run_id)

    def _run(self, run_id: str) -> Run | None:
        return self._ask(lambda: self._read_run(self._files, run_id))

    @functools.cached_property
    def _deadline(self) -> float:
        return time.monotonic() + self._patience

    def _ask(self, question: Callable[[], Answer]) -> Answer:
        with contextlib.suppress(TimeoutError):
            if (left := self._deadline - time.monotonic()) > 0:
                return at_most(left, question)
        raise StoreError(f"The store {self._files.location} gave no answer in {self._patience:g} s")
