"""Turns the probe's stack samples into series, and into the times and stacks that a run's records hold."""

from __future__ import annotations

import functools
import time
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from mldiag.analysis.samples.accumulator import Accumulator
from mldiag.analysis.samples.windows import Window, WindowReader
from mldiag.model import names
from mldiag.model.stack_samples import StackSamples
from mldiag.model.step_parts import PARTS, RankTime
from mldiag.store.formats.chunk import Table
from mldiag.store.formats.records import Info, Status

NOTES = ("samples", "worker_samples")

_MOST_READERS = 256  # of the ranks and trials that run at once
_LEAST_SAMPLES, _LEAST_STEPS = 15, 3
# The stacks are in the info, which would otherwise be written to the store in every interval.
_FIRST_STACKS_AFTER, _LONGEST_BETWEEN_STACKS = 10.0, 600.0


class SampledTimes:
    """Adds up the samples of the whole task, and those of each block."""

    def __init__(self, mask: Callable[[str], str]) -> None:
        # A file's name may hold bytes that are not UTF-8, which no page or terminal can show as they are.
        self._mask: Callable[[str], str] = lambda name: mask(name).encode(errors="backslashreplace").decode()
        self._reader_of = functools.lru_cache(_MOST_READERS)(lambda _rank, _block: WindowReader())
        self._of_task: dict[int, Accumulator] = {}
        self._of_blocks: dict[str, dict[int, Accumulator]] = defaultdict(dict)
        self._parts_seen: dict[int, set[str]] = defaultdict(set)
        self._compiling: dict[int, list[tuple[float, float]]] = defaultdict(list)  # before a rank's samples
        self._has_news = False
        self._began_at = self._stacks_due_at = 0.0

    def add(self, notes: Iterable[dict[str, Any]], spans: Iterable[Table]) -> list[Table]:
        """Takes in a batch, and returns the new points of the parts of a step."""
        for table in spans:
            if table.group == names.SPENT and table.rank not in self._of_task:
                lengths = table.columns.get(names.COMPILING, ())
                pairs = zip(table.times, lengths, strict=False)
                self._compiling[table.rank or 0] += [(end - seconds, end) for end, seconds in pairs]
        tables = []
        # The training thread's come first, since they show which code is the user's.
        for note in sorted((note for note in notes if note["kind"] in NOTES), key=lambda note: note["kind"]):
            window = self._reader_of(note["rank"], note["block"]).read(note)
            for of_ranks in (self._of_task, *([self._of_blocks[note["block"]]] if note["block"] else [])):
                self._add_window(of_ranks.setdefault(note["rank"], Accumulator(note["rank"])), window, note)
            if window.spans:
                tables.append(self._point(note, window.per_step()))
            self._has_news = True
        return tables

    def update(self, status: Status, info: Info, is_last: bool) -> None:
        """Brings the task's records up to date, unless an earlier agent has left more in them."""
        times, now = self._times(self._of_task.values()) if self._has_news else [], time.monotonic()
        if times and sum(each.samples for each in times) >= sum(each.samples for each in status.rank_times):
            status.rank_times, self._began_at = times, self._began_at or now
            if is_last or now >= self._stacks_due_at:
                info.stack_samples, self._has_news = self._stacks(self._of_task.values()), False
                wait = min(max(_FIRST_STACKS_AFTER, now - self._began_at), _LONGEST_BETWEEN_STACKS)
                self._stacks_due_at = now + wait

    def update_child(self, status: Status, info: Info) -> None:
        """Gives a child run the samples of its blocks: of each rank, the block that has most."""
        found = [each for block in status.blocks for each in self._of_blocks.get(block, {}).values()]
        chosen = {each.rank: each for each in sorted(found, key=lambda each: each.samples)}.values()
        status.rank_times = self._times(chosen) or status.rank_times
        if status.outcome:
            info.stack_samples = self._stacks(chosen)

    def _add_window(self, accumulator: Accumulator, window: Window, note: dict[str, Any]) -> None:
        if window.spans and not accumulator.steps:
            began_at = note["time"] - sum(each.seconds for _, samples in window.spans for each in samples)
            accumulator.first_compile = _covered(self._compiling.pop(note["rank"], []), began_at)
        if window.spans:
            accumulator.framework, accumulator.device = note["framework"], note["device"] or "cpu"
            accumulator.world = note["world"]
        for steps, samples in window.spans:
            accumulator.add_steps(steps, samples)
        accumulator.add_workers(window.workers)

    def _point(self, note: dict[str, Any], per_step: dict[str, float]) -> Table:
        seen = self._parts_seen[note["rank"]]
        seen.update(per_step)
        columns = {
            names.PART_PREFIX + part: array("d", [per_step.get(part, 0.0)]) for part in PARTS if part in seen
        }
        steps, times = array("q", [note["step"]]), array("d", [note["time"]])
        return Table(names.STEP_PARTS, note["rank"], steps, times, columns, note["block"])

    def _times(self, accumulators: Iterable[Accumulator]) -> list[RankTime]:
        return [each.rank_time(self._mask) for each in _with_enough(accumulators)]

    def _stacks(self, accumulators: Iterable[Accumulator]) -> list[StackSamples]:
        return [stacks for each in _with_enough(accumulators) for stacks in each.stack_samples(self._mask)]


def _with_enough(accumulators: Iterable[Accumulator]) -> list[Accumulator]:
    enough = (each for each in accumulators if each.samples >= _LEAST_SAMPLES and each.steps >= _LEAST_STEPS)
    return sorted(enough, key=lambda each: each.rank)


def _covered(spans: Sequence[tuple[float, float]], until: float) -> float:
    """Returns the seconds before ``until`` that any of the spans covers."""
    total, reached = 0.0, 0.0
    for start, end in sorted(spans):
        end = min(end, until)
        total, reached = total + max(0.0, end - max(start, reached)), max(reached, end)
    return round(total, 3)
