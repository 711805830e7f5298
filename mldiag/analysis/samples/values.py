"""A classified sample, and the sums of seconds that are made of them."""

from __future__ import annotations

from typing import NamedTuple, TypeVar

from mldiag.model.stack_samples import Frame

Frames = tuple[Frame, ...]
Key = TypeVar("Key")


class Classified(NamedTuple):
    """One sample, and what it counts as."""

    frames: Frames
    blamed: int | None  # the position of the user's frame that a finding would name
    seconds: float
    part: str  # of the step
    host_part: str  # differs if a device was computing meanwhile
    is_hidden: bool = False  # whether the host worked, and the device's work hid that
    is_asleep: bool | None = None
    device_is_idle: bool | None = None  # None on a CPU, and where it is unknown
    loader: tuple[int, bool, bool] | None = None


class Seconds(dict[Key, float]):
    """Sums of seconds. It is like a Counter, whose values are whole numbers."""

    def __missing__(self, _key: Key) -> float:
        return 0.0

    def total(self) -> float:
        return sum(self.values())

    def most_common(self) -> list[tuple[Key, float]]:
        return sorted(self.items(), key=lambda item: -item[1])

    def largest(self) -> Key:
        return max(self, key=self.__getitem__)

    def rounded(self) -> dict[Key, float]:
        return {key: round(seconds, 6) for key, seconds in self.items()}
