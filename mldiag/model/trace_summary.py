"""A few figures that summarize one rank's trace, and their descriptions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

from mldiag.model.number_text import describe_time
from mldiag.model.step_parts import PARTS, TRACE, Hotspot, Loader, Place, RankTime

# "copy" is between host and device, and "python" is a function of a trace that has no operations.
Kind = Literal["compute", "communication", "input", "copy", "python"]

Value = TypeVar("Value")

_MAX_NAME_IN_A_LINE = 60


@dataclass(frozen=True)
class Operation:
    """The total cost of one operation in a trace."""

    name: str
    kind: Kind
    self_time: float  # like the count, a total over all of the summary's steps
    share: float  # of a step, or of a trace without steps, from 0 to 1
    count: int


@dataclass(frozen=True)
class Copies:
    """The copies in one direction between a device and one kind of the host's memory."""

    direction: str  # "to device" or "to host"
    memory: str | None  # "pageable" or "pinned"
    count: int
    size: int  # in bytes; 0 if the trace does not say
    seconds: float


@dataclass(frozen=True)
class DeviceWork:
    """What a rank's GPUs or TPUs were given to do. Figures are totals over the summary's duration."""

    name: str | None = None
    compute_capability: int | None = None  # a GPU's major version
    kernels: int = 0
    kernel_time: float = 0.0
    full_precision_share: float = 0.0  # of a step: matrix products and convolutions without tensor cores
    waits: int = 0  # how often the host waited for the device
    launching: dict[str, float] = field(default_factory=dict)  # the seconds of the part "launch", by pass
    copies: list[Copies] = field(default_factory=list)  # the costliest first
    host_operation: str | None = None  # one that the host computes itself, if such work is most of "launch"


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
    time: RankTime | None = None  # the parts of its steps; None without operations, and in old summaries
    operation_time: float | None = None  # the self time of all operations, listed or not
    device_work: DeviceWork | None = None

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> TraceSummary:
        """Read a stored summary, ignoring unknown keys. Raises KeyError, TypeError or ValueError."""
        operations = [
            Operation(str(o["name"]), o["kind"], float(o["self_time"]), float(o["share"]), int(o["count"]))
            for o in fields["operations"]
        ]
        summary = cls(
            str(fields["host"]),
            int(fields["rank"]),
            str(fields["device"]),
            float(fields["duration"]),
            int(fields["steps"]),
            _optional(float, fields["step_time"]),
            _optional(float, fields["input_time"]),
            _optional(float, fields["compute_time"]),
            _optional(float, fields["communication_time"]),
            operations,
            _optional(_read_time, fields.get("time")),
            _optional(float, fields.get("operation_time")),
            _optional(_read_device_work, fields.get("device_work")),
        )
        return _with_shares_of_the_step(summary) if summary.operation_time is None else summary


def _optional(read: Callable[[Any], Value], stored: Any) -> Value | None:
    return None if stored is None else read(stored)


def _numbers(kind: Callable[[Any], Value], stored: dict[str, Any]) -> dict[str, Value]:
    return {name: kind(value) for name, value in dict(stored).items()}


def _read_time(fields: dict[str, Any]) -> RankTime:
    def hotspot(each: dict[str, Any]) -> Hotspot:
        where = Place(str(each["where"]["file"]), int(each["where"]["line"]), str(each["where"]["function"]))
        return Hotspot(str(each["part"]), where, float(each["seconds"]), _optional(str, each["calls"]))

    return RankTime(
        rank=int(fields["rank"]),
        source=TRACE,
        steps=int(fields["steps"]),
        parts=_numbers(float, fields["parts"]),
        framework=_optional(str, fields["framework"]),
        device=str(fields["device"]),
        device_idle=_optional(float, fields["device_idle"]),
        hidden=_numbers(float, fields["hidden"]),
        hotspots=list(map(hotspot, fields["hotspots"])),
        occurrences=_numbers(int, fields["occurrences"]),
        loader=_optional(lambda it: Loader(str(it["kind"]), _optional(int, it["workers"])), fields["loader"]),
    )


def _read_device_work(fields: dict[str, Any]) -> DeviceWork:
    return DeviceWork(
        _optional(str, fields["name"]),
        _optional(int, fields["compute_capability"]),
        int(fields["kernels"]),
        float(fields["kernel_time"]),
        float(fields["full_precision_share"]),
        int(fields["waits"]),
        _numbers(float, fields["launching"]),
        [
            Copies(
                str(c["direction"]),
                _optional(str, c["memory"]),
                int(c["count"]),
                int(c["size"]),
                float(c["seconds"]),
            )
            for c in fields["copies"]
        ],
        _optional(str, fields["host_operation"]),
    )


def _with_shares_of_the_step(old: TraceSummary) -> TraceSummary:
    """Updates a summary from the time when an operation's share was of the self time of all operations."""
    listed: dict[str, float] = defaultdict(float)
    for each in old.operations:
        listed[each.kind] += each.self_time
    first = old.operations[0] if old.operations else None
    total = first.self_time / first.share if first and first.share else sum(listed.values())
    step = (old.step_time or 0.0) * old.steps or old.duration
    # Operations that ran side by side share the time that they covered.
    computing = total - sum(time for kind, time in listed.items() if kind != "compute")
    scales = {kind: min(1.0, old.duration / time) for kind, time in listed.items() if time > 0}
    if old.compute_time and computing > 0:
        scales["compute"] = min(1.0, old.compute_time / computing)
    operations = [
        replace(each, share=each.self_time * scales.get(each.kind, 1.0) / step if step else 0.0)
        for each in old.operations
    ]
    return replace(old, operations=sorted(operations, key=lambda each: -each.share), operation_time=total)


def shares(summary: TraceSummary) -> dict[str, float]:
    """Return the share of a step that each part takes. An old summary leaves much of it as "other"."""
    if summary.time:
        return {part: summary.time.share(part) for part in PARTS if part in summary.time.parts}
    parts = {
        "input": summary.input_time,
        "compute": summary.compute_time,
        "communication": summary.communication_time,
    }
    known = {name: t / summary.duration for name, t in parts.items() if t is not None and summary.duration}
    return {**known, "other": max(0.0, 1 - sum(known.values()))} if known else {}


def describe_steps(summary: TraceSummary) -> str:
    if summary.step_time is None:
        return f"no whole step in {describe_time(summary.duration)}"
    steps = f"{summary.steps} step{'s' * (summary.steps != 1)}"
    return f"step time {describe_time(summary.step_time)} over {steps}"


def describe_shares(summary: TraceSummary) -> str:
    told = ", ".join(f"{name} {share:.0%}" for name, share in shares(summary).items() if share > 0.005)
    idle = summary.time and summary.time.device_idle
    return told if idle is None else f"{summary.device.upper()} idle {idle:.0%}; {told}"


def describe_operations(summary: TraceSummary, most: int) -> str:
    """List the costliest operations, escaped for printing since their names come from the user."""

    def shown(name: str) -> str:
        name = name if name.isprintable() else ascii(name)
        return name if len(name) <= _MAX_NAME_IN_A_LINE else f"{name[: _MAX_NAME_IN_A_LINE - 3]}..."

    return ", ".join(f"{shown(each.name)} {each.share:.0%}" for each in summary.operations[:most])
