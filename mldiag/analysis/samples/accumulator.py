"""Adds up a rank's classified samples, for its ``RankTime`` and its flame graph."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from mldiag.analysis.samples.libraries import GENERATED, STANDARD, package_of
from mldiag.model import step_parts as parts
from mldiag.model.stack_samples import LOADER, TRAINING, Frame, Stack, StackSamples
from mldiag.model.step_parts import Hotspot, Loader, Place, RankTime

_HOTSPOTS_OF_A_PART, _MOST_HOTSPOTS = 3, 10
_LEAST_HOTSPOT = 0.02  # of the time
_LEAST_RECOMPILES = 5  # an evaluation and a last, smaller batch each compile once
_STACKS_KEPT, _STACKS_STORED = 4000, 200

Frames = tuple[Frame, ...]
Key = TypeVar("Key")


class _Seconds(dict[Key, float]):
    """Sums of seconds. It is like a Counter, whose values are whole numbers."""

    def __missing__(self, _key: Key) -> float:
        return 0.0

    def total(self) -> float:
        return sum(self.values())

    def most_common(self, count: int | None = None) -> list[tuple[Key, float]]:
        return sorted(self.items(), key=lambda item: -item[1])[:count]


class Classified(NamedTuple):
    """One sample, and what it counts as."""

    frames: Frames
    seconds: float
    part: str  # of the step
    host_part: str  # differs if a device was computing meanwhile
    is_hidden: bool = False  # whether the host worked, and the device's work hid that
    is_asleep: bool | None = None
    device_is_idle: bool | None = None  # None on a CPU, and where it is unknown
    loader: tuple[int, bool] | None = None


@dataclass
class _FunctionTime:
    """The time in one of the user's functions, or in the libraries that it calls."""

    lines: _Seconds[int] = field(default_factory=_Seconds)
    callees: _Seconds[str] = field(default_factory=_Seconds)
    asleep: _Seconds[bool | None] = field(default_factory=_Seconds)
    occurrences: int = 0


class Accumulator:
    """The samples of one rank, in one experiment or in all."""

    def __init__(self, rank: int) -> None:
        self.rank, self.steps, self.samples = rank, 0, 0
        self.framework: str | None = None
        self.world: int | None = None
        self.device, self.first_compile = "cpu", 0.0
        self._parts: _Seconds[str] = _Seconds()
        self._squared: _Seconds[str] = _Seconds()
        self._hidden: _Seconds[str] = _Seconds()
        self._occurrences: Counter[str] = Counter()
        self._idle: _Seconds[bool | None] = _Seconds()
        self._loaders: _Seconds[tuple[str, int | None, bool | None]] = _Seconds()
        self._starting, self._worker_samples = 0.0, 0
        self._functions: dict[tuple[str, str, str, bool], _FunctionTime] = defaultdict(_FunctionTime)
        self._stacks: dict[str, _Seconds[tuple[Frames, str, bool]]] = {
            TRAINING: _Seconds(),
            LOADER: _Seconds(),
        }

    def add_steps(self, steps: int, samples: list[Classified]) -> None:
        """Adds the samples that were taken during some steps."""
        self.steps, self.samples = self.steps + steps, self.samples + len(samples)
        self._occurrences.update({sample.part for sample in samples})
        for sample in samples:
            self._parts[sample.part] += sample.seconds
            self._squared[sample.part] += sample.seconds**2
            self._idle[sample.device_is_idle] += sample.seconds
            if sample.is_hidden:
                self._hidden[sample.host_part] += sample.seconds
            if sample.part == parts.INPUT:
                self._add_wait(sample)
            self._add_stack(TRAINING, sample)
        self._add_functions((sample for sample in samples if sample.part not in parts.MODEL_PARTS), False)

    def add_workers(self, samples: list[Classified]) -> None:
        self._worker_samples += len(samples)
        for sample in samples:
            self._add_stack(LOADER, sample)
            self._add_functions([sample], True)

    def rank_time(self, mask: Callable[[str], str]) -> RankTime:
        loader = next((Loader(*key, self._starting) for key, _ in self._loaders.most_common(1)), None)
        seconds, first_compile = _rounded(self._parts), self.first_compile
        if self._occurrences[parts.COMPILE] < _LEAST_RECOMPILES:
            first_compile += seconds.pop(parts.COMPILE, 0.0)
        return RankTime(
            self.rank,
            parts.SAMPLES,
            self.steps,
            seconds,
            framework=self.framework,
            device=self.device,
            device_idle=self._device_idle(self._parts.total() - sum(seconds.values())),
            hidden=_rounded(self._hidden),
            hotspots=self._hotspots(seconds, mask),
            samples=self.samples,
            occurrences={part: self._occurrences[part] for part in seconds if part not in parts.MODEL_PARTS},
            loader=loader,
            first_compile=first_compile,
            world=self.world,
            effective_samples=max(1, round(sum(seconds.values()) ** 2 / self._squares(seconds))),
        )

    def _squares(self, counted: Iterable[str]) -> float:
        return sum(self._squared[part] for part in counted) or 1.0

    def _device_idle(self, left_out: float) -> float | None:
        idle, busy = max(0.0, self._idle[True] - left_out), self._idle[False]
        return idle / (idle + busy) if idle + busy > self._idle[None] else None

    def stack_samples(self, mask: Callable[[str], str]) -> list[StackSamples]:
        found = []
        for role, count in ((TRAINING, self.samples), (LOADER, self._worker_samples)):
            positions: dict[Frame, int] = {}
            seconds, hidden = _Seconds[tuple[Frames, str]](), _Seconds[tuple[Frames, str]]()
            for (frames, part, is_hidden), total in _at_most(self._stacks[role], _STACKS_STORED).items():
                seconds[(frames, part)] += total
                hidden[(frames, part)] += total * is_hidden
            stacks = [
                Stack(
                    [positions.setdefault(f, len(positions)) for f in key[0]],
                    key[1],
                    round(total, 4),
                    round(hidden[key], 4),
                )
                for key, total in seconds.most_common()
            ]
            table = [Frame(mask(f.file), f.line, mask(f.function), f.is_library) for f in positions]
            found += [StackSamples(self.rank, role, count, table, stacks)] if stacks else []
        return found

    def _add_wait(self, sample: Classified) -> None:
        files = [frame.file for frame in sample.frames]
        if any("/torch/utils/data/" in file for file in files):
            workers, are_persistent = sample.loader or (None, None)
            self._loaders["torch", workers, are_persistent] += sample.seconds
            if (
                not any(frame.function == "__next__" for frame in sample.frames)
                or sample.frames[-1].function == "_shutdown_workers"
            ):
                self._starting += sample.seconds
        elif any("/tensorflow/python/" in file for file in files):
            self._loaders[("tf.data", None, None)] += sample.seconds

    def _add_stack(self, role: str, sample: Classified) -> None:
        stacks = self._stacks[role]
        stacks[(sample.frames, sample.host_part, sample.is_hidden)] += sample.seconds
        if len(stacks) > 2 * _STACKS_KEPT:
            self._stacks[role] = _at_most(stacks, _STACKS_KEPT)

    def _add_functions(self, samples: Iterable[Classified], in_worker: bool) -> None:
        seen = set()
        for sample in samples:
            own = [at for at, frame in enumerate(sample.frames) if not frame.is_library]
            if own:
                frame, callees = sample.frames[own[-1]], sample.frames[own[-1] + 1 :]
                key = (sample.part, frame.file, frame.function, in_worker)
                function = self._functions[key]
                function.lines[frame.line] += sample.seconds
                function.callees[_name_of(callees[0]) if callees else ""] += sample.seconds
                function.asleep[sample.is_asleep] += sample.seconds
                function.occurrences += key not in seen
                seen.add(key)

    def _hotspots(self, counted: dict[str, float], mask: Callable[[str], str]) -> list[Hotspot]:
        found: list[Hotspot] = []
        least, listed = _LEAST_HOTSPOT * sum(counted.values()), Counter[tuple[str, bool]]()
        for key, time in sorted(self._functions.items(), key=lambda item: -item[1].lines.total()):
            (part, file, function, in_worker), seconds = key, time.lines.total()
            listed[part, in_worker] += 1
            if part in counted and seconds >= least and listed[part, in_worker] <= _HOTSPOTS_OF_A_PART:
                place = Place(mask(file), time.lines.most_common(1)[0][0], mask(function))
                callee, known = time.callees.most_common(1)[0][0], time.asleep[True] + time.asleep[False]
                busy = round(time.asleep[False] / known, 2) if known else None
                found.append(
                    Hotspot(
                        part,
                        place,
                        round(seconds, 4),
                        mask(callee) or None,
                        busy,
                        in_worker,
                        time.occurrences,
                    )
                )
        return found[:_MOST_HOTSPOTS]


def _name_of(callee: Frame) -> str:
    package = package_of(callee.file)
    return callee.function if package in (STANDARD, GENERATED) else f"{package}'s {callee.function}"


def _rounded(totals: _Seconds[str]) -> dict[str, float]:
    return {part: round(seconds, 6) for part, seconds in totals.items()}


def _at_most(stacks: _Seconds[tuple[Frames, str, bool]], most: int) -> _Seconds[tuple[Frames, str, bool]]:
    """Gives the time of the rarest stacks to their callers, until few enough are left."""
    while len(stacks) > most:
        ranked = stacks.most_common()
        stacks = _Seconds(dict(ranked[: most // 2]))
        deepest = max(len(frames) for (frames, _, _), _ in ranked[most // 2 :])
        for (frames, part, is_hidden), seconds in ranked[most // 2 :]:
            stacks[(frames[: deepest - 1], part, is_hidden)] += seconds
    return stacks
