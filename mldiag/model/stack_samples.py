"""The sampled stacks of a rank, added up for a flame graph."""

from __future__ import annotations

from dataclasses import dataclass

TRAINING, LOADER = "training", "loader"


@dataclass(frozen=True)
class Frame:
    """One call in a stack. In the user's code ``line`` is the one that ran, and in a library the first."""

    file: str
    line: int
    function: str
    is_library: bool


@dataclass(frozen=True)
class Stack:
    """The time that a thread spent in one stack."""

    frames: list[int]  # positions in ``StackSamples.frames``, the outermost first
    part: str  # what the host was doing, as in ``step_parts``
    seconds: float
    hidden: float  # the seconds of those in which the device was computing


@dataclass(frozen=True)
class StackSamples:
    """The stacks of a rank's training thread, or of all its loader's workers."""

    rank: int
    role: str  # TRAINING or LOADER
    samples: int
    frames: list[Frame]
    stacks: list[Stack]
