"""What one rank's trace says, in a few figures (docs/summaries.md)."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

# "copy" is between host and device, and "python" is a function of a trace that has no operations.
Kind = Literal["compute", "communication", "input", "copy", "python"]

_LONGEST_NAME_IN_A_LINE = 60


@dataclass(frozen=True)
class Operation:
    name: str
    kind: Kind
    self_time: float
    share: float  # of the self time of all operations, from 0 to 1
    count: int


@dataclass(frozen=True)
class TraceSummary:
    """Times are in seconds. None means that the trace does not tell."""

    host: str
    rank: int
    device: str  # where the operations ran: "cpu", "gpu" or "tpu"
    duration: float  # the time that the other figures cover
    steps: int
    step_time: float | None
    # No moment counts twice, so these three add up to the duration at most.
    input_time: float | None
    compute_time: float | None
    communication_time: float | None
    operations: list[Operation] = field(default_factory=list)  # the costliest first

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> TraceSummary:
        """Ignores keys that it does not know. Raises KeyError, TypeError or ValueError."""

        def seconds(name: str) -> float | None:
            return None if fields[name] is None else float(fields[name])

        operations = [
            Operation(str(o["name"]), o["kind"], float(o["self_time"]), float(o["share"]), int(o["count"]))
            for o in fields["operations"]
        ]
        return cls(
            str(fields["host"]),
            int(fields["rank"]),
            str(fields["device"]),
            float(fields["duration"]),
            int(fields["steps"]),
            seconds("step_time"),
            seconds("input_time"),
            seconds("compute_time"),
            seconds("communication_time"),
            operations,
        )


def shares(summary: TraceSummary) -> dict[str, float]:
    """The parts of its duration that the trace tells, and the rest as "other"."""
    parts = {
        "input": summary.input_time,
        "compute": summary.compute_time,
        "communication": summary.communication_time,
    }
    told = {
        name: time / summary.duration for name, time in parts.items() if time is not None and summary.duration
    }
    return {**told, "other": max(0.0, 1 - sum(told.values()))} if told else {}


def describe_time(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.3g} s" if seconds < 100 else f"{seconds:.0f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-6 else "0 ms"


def describe_steps(summary: TraceSummary) -> str:
    if summary.step_time is None:
        return f"no whole step in {describe_time(summary.duration)}"
    return (
        f"step time {describe_time(summary.step_time)} over {summary.steps} step{'s' * (summary.steps != 1)}"
    )


def describe_shares(summary: TraceSummary) -> str:
    return ", ".join(f"{name} {share:.0%}" for name, share in shares(summary).items())


def describe_operations(summary: TraceSummary, most: int) -> str:
    """Safe to print: an operation's name is the user's text."""

    def shown(name: str) -> str:
        name = name if name.isprintable() else ascii(name)
        return name if len(name) <= _LONGEST_NAME_IN_A_LINE else f"{name[: _LONGEST_NAME_IN_A_LINE - 3]}..."

    return ", ".join(f"{shown(each.name)} {each.share:.0%}" for each in summary.operations[:most])
