"""Keeps a writer's status and info up to date from what the job did."""

from __future__ import annotations

import copy
import dataclasses
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mldiag.agent.collect.capture_status import Sessions
from mldiag.agent.collect.environment import packages_on
from mldiag.agent.collect.progress import Progress
from mldiag.model import names
from mldiag.model.captures import Capture
from mldiag.model.memory import higher_peaks
from mldiag.model.secrets import Masker
from mldiag.model.states import Outcome, describe_outcome
from mldiag.store.formats.chunk import Table
from mldiag.store.formats.records import Event, Info, StackDump, Status, build

MAX_EVENTS = 500
MAX_ERROR_LENGTH = 4000
_MOST_STACKS, _LONGEST_STACKS = 3, 300_000
_SEVERAL_TRAINERS = (
    "{} processes each made training steps, and this run's series and step time mix them. If they are "
    "separate experiments, put each one in a mldiag.run() block, which gives it a child run."
)


class RunState:
    def __init__(
        self, status: Status, info: Info, spool: Path, masker: Masker, say: Callable[[str], None]
    ) -> None:
        self.status, self.info = status, info
        self.sessions = Sessions(status, spool, masker, self.warn)
        self._masker, self._say = masker, say
        self._warned: set[str] = set()
        self._given_config = dict(info.config)
        self._facts_rank: tuple[int, bool] | None = None
        self._trainers: set[tuple[int, int]] = set()  # the ranks and pids with steps outside any block
        self._progress = self._new_progress()

    @property
    def masker(self) -> Masker:
        return self._masker

    def event(self, kind: str, message: str, at: float | None = None, rank: int | None = None) -> None:
        event, events = Event(kind, at or time.time(), self._masker.text(message), rank), self.status.events
        if event not in events:
            events.append(event)
        if len(events) > MAX_EVENTS:
            del events[MAX_EVENTS // 2]

    def add_stacks(self, reason: str, text: str) -> None:
        dump = StackDump(time.time(), reason, self._masker.text(text)[:_LONGEST_STACKS])
        self.info.stacks = [*self.info.stacks[1 - _MOST_STACKS :], dump]

    def warn(self, about: str, text: str, at: float | None = None) -> None:
        if about not in self._warned:
            self._warned.add(about)
            self.event("warning", text, at)
            self._say(f"warning: {self._masker.text(text)}")

    def step_at(self, at: float) -> int:
        """The step that the job had reached, for a system sample."""
        return self._progress.step_at(at)

    def add_sample(self, values: dict[str, float]) -> None:
        self.status.peak_memory = higher_peaks(self.status.peak_memory, values.items())

    def add_corrections(self, tables: list[Table]) -> None:
        """Call before ``add_tables`` of the same batch. Tables that are no corrections are passed over."""
        for table in tables:
            if table.group in names.CORRECTIONS and self._leads(table.rank):
                self._progress.add_corrections(table)

    def add_tables(self, tables: list[Table]) -> None:
        tables = sorted(tables, key=lambda table: (table.rank, table.times[-1]))
        leading = [table for table in tables if self._leads(table.rank)]
        self._progress.add_tables(leading, bool(self.info.environment.get("devices")))

    def add_rank(self, rank: int) -> None:
        """Notes that this rank runs on this host."""
        status = self.status
        if rank not in status.ranks:
            status.ranks = sorted([*status.ranks, rank])
            if rank == status.ranks[0] and len(status.ranks) > 1:
                status.last_metrics, status.step, status.step_timing = {}, None, None
                self._progress = self._new_progress()

    def _leads(self, rank: int | None) -> bool:
        """Takes note of the rank. The host's lowest speaks for it."""
        assert rank is not None
        self.add_rank(rank)
        return rank == self.status.ranks[0]

    def _new_progress(self) -> Progress:
        return Progress(self.status, lambda step: self.sessions.is_profiled(step, self.status.ranks[0]))

    def add_note(self, note: dict[str, Any]) -> None:
        kind = note["kind"]
        if kind == "warning":
            self.warn(note["about"], note["text"], note["time"])
        elif kind == "capture":
            self.sessions.add(build(Capture, note))
        elif kind == "untimed_step":
            if self._leads(note["rank"]):
                self._progress.add_untimed_step(note["step"], note["time"])
        elif kind == "step_note":
            self.status.step_note = note["text"]
        elif kind == "trainer":
            self._add_trainer(note["rank"], note["pid"])
        elif kind == "process":
            self._add_process(note)
        elif kind == "join":
            self.status.name = self._masker.text(note["name"] or self.status.name)
            self.info.config = {**self.info.config, **note["config"], **self._given_config}
            self.info = dataclasses.replace(self.info, **note["settings"])

    def _add_trainer(self, rank: int, pid: int) -> None:
        """A launcher may restart its ranks. Without ranks, nothing tells a restart from a new trial."""
        self._trainers.add((rank, pid))
        if len(self._trainers) > 1 and not any(rank for rank, _ in self._trainers):
            self.status.step_note = _SEVERAL_TRAINERS.format(len(self._trainers))

    def _add_process(self, note: dict[str, Any]) -> None:
        # The lowest rank speaks for the host, and its trainer rather than a helper without devices.
        order = (note["rank"], not note["devices"])
        if self._facts_rank is None or order < self._facts_rank:
            self._facts_rank = order
            environment = self.info.environment
            environment.update(python=note["python"], packages=packages_on(tuple(note["path"])))
            environment["flags"] = {**environment.get("flags", {}), **note["flags"]}
            environment["devices"] = environment.get("devices") or note["devices"]

    def end(self, outcome: Outcome) -> None:
        status, now = self.status, time.time()
        self.sessions.end(self.info, now)
        error = outcome.error and self._masker.text(outcome.error)[:MAX_ERROR_LENGTH]
        status.outcome, status.ended_at = dataclasses.replace(outcome, error=error), now
        self.event("ended", describe_outcome(status.outcome), now)

    def copy_of_status(self) -> Status:
        return copy.deepcopy(dataclasses.replace(self.status, events=[], captures=[]))

    def beside(self, status: Status) -> RunState:
        """A silent ledger for the steps and values of one experiment of this job."""
        ledger = RunState(
            status, Info(environment=self.info.environment), Path(), self._masker, lambda _: None
        )
        ledger.sessions = self.sessions
        return ledger

    def go_on_from(self, other: Status) -> None:
        """Takes another's steps and values, when those seen here turn out to be a child run's."""
        for name in ("step", "last_metrics", "last_steps", "step_timing", "step_note"):
            setattr(self.status, name, getattr(other, name))
        self._progress = self._new_progress()

    def snapshot(self) -> tuple[Status, Info]:
        """Copies that other threads may read, with secrets learned since then masked too."""
        status = copy.copy(self.status)
        status.events, status.captures = list(status.events), list(status.captures)
        status.last_metrics = dict(status.last_metrics)
        status.last_steps = copy.copy(status.last_steps)
        environment = dict(self.info.environment)
        packages = environment.pop("packages", {})  # some have names such as secretstorage
        environment = {**self._masker.data(environment), "packages": packages}
        return status, dataclasses.replace(
            self.info, config=self._masker.data(self.info.config), environment=environment
        )
