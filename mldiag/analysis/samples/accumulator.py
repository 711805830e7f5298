"""Adds up a rank's classified samples, for its ``RankTime`` and its flame graph."""

from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Callable

from mldiag.analysis.samples.hotspots import Hotspots
from mldiag.analysis.samples.stacks import Stacks
from mldiag.analysis.samples.values import Classified, Seconds
from mldiag.model.stack_samples import LOADER, TRAINING, StackSamples
from mldiag.model.step_parts import INPUT, MODEL_PARTS, SAMPLES, Loader, RankTime


class Accumulator:
    """The samples of one rank, in one experiment or in all."""

    def __init__(self, rank: int) -> None:
        self.rank, self.steps, self.samples = rank, 0, 0
        self.framework: str | None = None
        self.world: int | None = None
        self.device, self.first_compile = "cpu", 0.0
        self._parts, self._hidden, self._idle = Seconds[str](), Seconds[str](), Seconds[bool | None]()
        self._occurrences = Counter[str]()
        self._loaders = Seconds[Loader]()
        self._starting = self._squared_seconds = 0.0
        self._hotspots = Hotspots()
        self._stacks = {role: Stacks(rank, role) for role in (TRAINING, LOADER)}

    def add_steps(self, steps: int, samples: list[Classified]) -> None:
        """Adds the samples that were taken during some steps."""
        self.steps, self.samples = self.steps + steps, self.samples + len(samples)
        self._occurrences.update({sample.part for sample in samples}.difference(MODEL_PARTS))
        self._hotspots.add(samples, in_worker=False, with_hidden=self.device == "cpu")
        for sample in samples:
            self._parts[sample.part] += sample.seconds
            self._squared_seconds += sample.seconds**2
            self._idle[sample.device_is_idle] += sample.seconds
            self._stacks[TRAINING].add(sample)
            if sample.is_hidden:
                self._hidden[sample.host_part] += sample.seconds
            if sample.part == INPUT:
                self._add_wait(sample)

    def add_workers(self, samples: list[Classified]) -> None:
        self._hotspots.add(samples, in_worker=True)
        for sample in samples:
            self._stacks[LOADER].add(sample)

    def rank_time(self, mask: Callable[[str], str]) -> RankTime:
        seconds, once, seen = self._parts.total(), self._hotspots.once(), self._idle[True] + self._idle[False]
        return RankTime(
            self.rank,
            SAMPLES,
            self.steps,
            self._parts.rounded(),
            framework=self.framework,
            device=self.device,
            device_idle=self._idle[True] / seen if seen > self._idle[None] else None,
            hidden=self._hidden.rounded(),
            hotspots=self._hotspots.largest(seconds - once.total(), mask),
            samples=self.samples,
            occurrences=dict(self._occurrences),
            loader=dataclasses.replace(self._loaders.largest(), starting=self._starting)
            if self._loaders
            else None,
            first_compile=self.first_compile,
            world=self.world,
            effective_samples=round(seconds**2 / self._squared_seconds),
            once=once.rounded(),
        )

    def stack_samples(self, mask: Callable[[str], str]) -> list[StackSamples]:
        return [stored for each in self._stacks.values() if (stored := each.to_store(mask)).stacks]

    def _add_wait(self, sample: Classified) -> None:
        files, functions = ([getattr(each, name) for each in sample.frames] for name in ("file", "function"))
        if any("/torch/utils/data/" in file for file in files):
            self._loaders[Loader("torch", *(sample.loader or ()))] += sample.seconds
            if "__next__" not in functions or "_shutdown_workers" in functions:
                self._starting += sample.seconds
        elif any("/tensorflow/python/" in file for file in files):
            self._loaders[Loader("tf.data")] += sample.seconds
