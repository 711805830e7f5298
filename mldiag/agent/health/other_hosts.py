"""Coordinates with the attempt's other hosts, through the store."""

from __future__ import annotations

import contextlib

from mldiag.job import Job
from mldiag.model.errors import StoreError
from mldiag.store.backends.files import Files
from mldiag.store.formats.layout import RunLayout
from mldiag.store.formats.records import RankSpeed, Status, decode
from mldiag.store.run_files import RunFiles


class OtherHosts:
    """Reads the other hosts' step rates, and avoids duplicate alerts. Any call may hang."""

    def __init__(self, job: Job, writer: str) -> None:
        self._files, self._layout = Files(job.settings.store), RunLayout.of(job.run_id)
        self._attempt, self._writer = job.attempt, writer
        self._known: list[str] = []
        self._listings_left = 3

    def paces(self, missing: int) -> list[RankSpeed]:
        """Returns the other hosts' step rates. Hosts are listed only until ``missing`` ranks are found."""
        statuses: list[Status] = []
        with contextlib.suppress(StoreError, FileNotFoundError):
            statuses = [decode(Status, self._files.read(self._layout.status(each))) for each in self._known]
            if self._listings_left and sum(len(status.paces) for status in statuses) < missing:
                self._listings_left -= 1
                statuses = self.statuses()
                self._known = [status.writer for status in statuses]
        return [pace for status in statuses if status.outcome is None for pace in status.paces]

    def statuses(self) -> list[Status]:
        """Lists and reads the other hosts' statuses. Returns none if the store fails."""
        with contextlib.suppress(StoreError, FileNotFoundError):
            listed = RunFiles(self._files, self._layout).statuses()
            return [each for each in listed if each.attempt == self._attempt and each.writer != self._writer]
        return []

    def claim(self, alert: str) -> bool:
        """Claims an alert, unless another host has sent it. If the store fails, it is sent anyway."""
        folder = self._layout.sent_alerts(self._attempt)
        with contextlib.suppress(StoreError):
            if any(name.startswith(f"{alert}.") for name in self._files.names(folder)):
                return False
            self._files.write(f"{folder}/{alert}.{self._writer}", b"")
        return True
