"""A few figures that summarize one rank's trace, and their descriptions."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from mldiag.model.step_parts import RankTime

# "copy" is between host and device, and "python" is a function of a trace that has no operations.
Kind = Literal["compute", "communication", "input", "copy", "python"]

_MAX_NAME_IN_A_LINE = 60


@dataclass(frozen=True)
class Operation:
    """The total cost of one operation in a trace."""

    name: str
    kind: Kind
    self_time: float
    share: float  # of the self time of all operations, from 0 to 1
    count: int


@dataclass(frozen=True)
class TraceSummary:
    """Where the time in one rank's trace went, in seconds. None means that the trace does not show it."""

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
    time: RankTime | None = None  # the parts of its steps

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> TraceSummary:
        """Read a stored summary, ignoring unknown keys. Raises KeyError, TypeError or ValueError."""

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
    """Return the share of the duration that each known part took, and the rest as "other"."""
    parts = {
        "input": summary.input_time,
        "compute": summary.compute_time,
        "communication": summary.communication_time,
    }
    known = {name: t / summary.duration for name, t in parts.items() if t is not None and summary.duration}
    return {**known, "other": max(0.0, 1 - sum(known.values()))} if known else {}


def describe_time(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.3g} s" if seconds < 100 else f"{seconds:.0f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-6 else "0 ms"


def describe_steps(summary: TraceSummary) -> str:
    if summary.step_time is None:
        return f"no whole step in {describe_time(summary.duration)}"
    steps = f"{summary.steps} step{'s' * (summary.steps != 1)}"
    return f"step time {describe_time(summary.step_time)} over {steps}"


def describe_shares(summary: TraceSummary) -> str:
    return ", ".join(f"{name} {share:.0%}" for name, share in shares(summary).items())


def describe_operations(summary: TraceSummary, most: int) -> str:
    """List the costliest operations, escaped for printing since their names come from the user."""

    def shown(name: str) -> str:
        name = name if name.isprintable() else ascii(name)
        return name if len(name) <= _MAX_NAME_IN_A_LINE else f"{name[: _MAX_NAME_IN_A_LINE - 3]}..."

    return ", ".join(f"{shown(each.name)} {each.share:.0%}" for each in summary.operations[:most])
