"""Looks up what a plan needs to know about earlier runs.

The first run of a day or week leaves a claim: an empty file, ``firsts/TASK/PERIOD/TIME-GROUP-RUN``. So
checking whether another run was first costs one listing and a few statuses, however many runs there are.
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

STORE_TIMEOUT = 5.0  # seconds, for all requests together
_START_SECONDS = 300  # how long a claim is valid before its run appears in the store
_CLAIMS_PER_GROUP = 4  # only this many instances of a mapped task write a claim
_CLAIMS_READ = 8
_CLAIM = re.compile(r"(?P<milliseconds>[0-9]{13})-(?P<group>[0-9a-f]{16})-(?P<run_id>[0-9a-f]{16})")

Result = TypeVar("Result")


class PlanHistory:
    """Reads a task's earlier runs. Methods raise StoreError, also once ``timeout`` has passed in all."""

    def __init__(
        self,
        task: Task,
        files: Files,
        read_run: Callable[[Files, str], Run | None],
        *,
        first_try: bool = False,
        timeout: float = STORE_TIMEOUT,
    ) -> None:
        self._files, self._read_run, self._first_try, self._timeout = files, read_run, first_try, timeout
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
        """Claim the period for this pipeline run, or return the id of the run that has claimed it."""
        folder = f"{self._folder}/{period}"
        names = self._with_timeout(lambda: self._files.names(folder))
        claims = [claim for name in names if (claim := _CLAIM.fullmatch(name))]
        in_group = [claim["run_id"] for claim in claims if claim["group"] == self._group]
        for claim in () if in_group else reversed(claims[-_CLAIMS_READ:]):
            if self._is_valid(claim["run_id"], int(claim["milliseconds"]) / 1000):
                return claim["run_id"]
        if self._run_id not in in_group and len(in_group) < _CLAIMS_PER_GROUP:
            name = f"{int(time.time() * 1000):013d}-{self._group}-{self._run_id}"
            self._with_timeout(lambda: self._files.write(f"{folder}/{name}", b""))
        return None

    def _is_valid(self, run_id: str, claimed_at: float) -> bool:
        """Whether a claim counts. A run that failed before it captured leaves the period to the next."""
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
        return self._with_timeout(lambda: self._read_run(self._files, run_id))

    @functools.cached_property
    def _deadline(self) -> float:
        return time.monotonic() + self._timeout

    def _with_timeout(self, request: Callable[[], Result]) -> Result:
        with contextlib.suppress(TimeoutError):
            if (left := self._deadline - time.monotonic()) > 0:
                return at_most(left, request)
        raise StoreError(f"The store {self._files.location} gave no answer in {self._timeout:g} s")
