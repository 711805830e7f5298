"""Adds up samples by their whole stack, for a flame graph of bounded size."""

from __future__ import annotations

from collections.abc import Callable

from mldiag.analysis.samples.values import Classified, Frames, Seconds
from mldiag.model.stack_samples import Frame, Stack, StackSamples

_STACKS_KEPT, _STACKS_STORED = 4000, 200

_ByStack = Seconds[tuple[Frames, str, bool]]  # with the host's part, and whether the device hid it


class Stacks:
    """The stacks of one rank's training thread, or of its loader's workers."""

    def __init__(self, rank: int, role: str) -> None:
        self._rank, self._role, self._samples, self._seconds = rank, role, 0, _ByStack()

    def add(self, sample: Classified) -> None:
        self._samples += 1
        self._seconds[sample.frames, sample.host_part, sample.is_hidden] += sample.seconds
        if len(self._seconds) > 2 * _STACKS_KEPT:
            self._seconds = _at_most(self._seconds, _STACKS_KEPT)

    def to_store(self, mask: Callable[[str], str]) -> StackSamples:
        seconds, hidden = Seconds[tuple[Frames, str]](), Seconds[tuple[Frames, str]]()
        for (frames, part, is_hidden), total in _at_most(self._seconds, _STACKS_STORED).items():
            seconds[frames, part] += total
            hidden[frames, part] += total * is_hidden
        positions: dict[Frame, int] = {}
        stacks = []
        for (frames, part), total in seconds.most_common():
            listed = [positions.setdefault(frame, len(positions)) for frame in frames]
            stacks.append(Stack(listed, part, round(total, 4), round(hidden[frames, part], 4)))
        table = [
            Frame(mask(each.file), each.line, mask(each.function), each.is_library) for each in positions
        ]
        return StackSamples(self._rank, self._role, self._samples, table, stacks)


def _at_most(stacks: _ByStack, most: int) -> _ByStack:
    """Gives the time of the rarest stacks to their callers, until few enough are left."""
    ranked = stacks.most_common()
    common, rare = _ByStack(ranked[: most // 2]), _ByStack(ranked[most // 2 :])
    while len(common) + len(rare) > most:
        deepest, shortened = max(len(frames) for frames, _, _ in rare), _ByStack()
        for (frames, part, is_hidden), seconds in rare.items():
            key = (frames[: deepest - 1], part, is_hidden)
            (common if key in common else shortened)[key] += seconds
        rare = shortened
    return _ByStack({**common, **rare})
