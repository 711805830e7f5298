"""Checks the events of PyTorch's Chrome trace and groups them, for both the conversion and the summary.

A group is a list for each field, because a pass over a list costs far less than a call for each event.
"""

from __future__ import annotations

import contextlib
import operator
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from mldiag.analysis.traces.chrome_trace import ChromeTrace
from mldiag.analysis.traces.memo import Memo

# Kineto's categories.
OPERATION, FRAME, ANNOTATION = "cpu_op", "python_function", "user_annotation"
GPU_WORK = frozenset({"kernel", "gpu_memcpy", "gpu_memset"})
GPU_OVERLAYS = {"gpu_user_annotation": "annotations", "cuda_sync": "waits"}
RUNTIME_CALLS = frozenset({"cuda_runtime", "cuda_driver"})
_OLD_CATEGORIES = {
    "Kernel": "kernel",
    "Memcpy": "gpu_memcpy",
    "Memset": "gpu_memset",
    "Runtime": "cuda_runtime",
    "Operator": OPERATION,
}
_WITHOUT_KINETO = "CPU functions"  # the process of such a trace, in which nothing has a category

DATA_LOADER = "enumerate(DataLoader)#"
_STEP = re.compile(r"ProfilerStep#(-?\d{1,18})")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_COPY = re.compile(r"Memcpy ([HD])to([HD])")
_HOUR, _MONTH = 3600 * 10**9, 30 * 86400 * 10**9
_LATEST_MICROSECOND = 9 * 10**15  # later times do not fit 64 bits as nanoseconds
_DAMAGE = (KeyError, TypeError, ValueError, AttributeError, OverflowError)
_ROUND = float.__round__  # twice as quick as ``round``

Event = dict[str, Any]


class SpanGroup(NamedTuple):
    """Some events with a duration, all of one category and thread. Times are in nanoseconds."""

    category: str
    process: object
    thread: object
    names: list[str]
    starts: list[int]
    ends: list[int]
    arguments: list[dict[str, Any]]
    correlations: list[int | None]  # of a GPU's work and of calls to its runtime, which they tie together
    launchers: list[str | None]  # of a GPU's work: the operations that launched it


class ChromeSpans:
    """Reads one trace's spans. A damaged event, or one whose clock is wrong, is left out."""

    def __init__(self, trace: ChromeTrace) -> None:
        self._trace = trace
        self._base = 0  # in microseconds. Multiplying a whole large time would round its last digits away.
        self._names: Memo[str, str] = Memo(str.__str__)  # one object for all that are equal
        # Operations' names by their external ids, which are mostly consecutive, in pages of 256.
        self._launchers: defaultdict[int, list[str | None]] = defaultdict(lambda: [None] * 256)

    def blocks(self) -> Iterator[tuple[list[SpanGroup], list[Event]]]:
        """Yields each block's spans, and its instants, counters and metadata, which are not checked."""
        for events in self._trace.blocks():
            self._base = self._base or _first_time(events)
            spans: defaultdict[tuple[Any, Any, Any], list[Event]] = defaultdict(list)
            others = []
            for event in events:
                try:
                    if (phase := event["ph"]) == "X":
                        spans[event.get("cat", ""), event["pid"], event["tid"]].append(event)
                    elif phase in ("i", "C", "M"):
                        others.append(event)
                except _DAMAGE:
                    continue
            # Operations come first, since kernels refer to them.
            keys = sorted(spans, key=lambda key: key[0] != OPERATION)
            yield [group for key in keys for group in self._groups(*key, spans[key])], others

    def nanoseconds(self, microseconds: float) -> int:
        """Converts an event's time. Raises ValueError if its clock is wrong."""
        return self._starts([microseconds])[0]

    def _groups(
        self, category: object, process: object, thread: object, events: list[Event]
    ) -> list[SpanGroup]:
        if type(category) is not str or category == "Trace":  # the profiler's own span
            return []
        category = _OLD_CATEGORIES.get(category, category)
        if process != _WITHOUT_KINETO:
            with contextlib.suppress(*_DAMAGE):
                return [self._group(category, process, thread, events)]
        groups = []
        for event in events:
            with contextlib.suppress(*_DAMAGE):
                if process == _WITHOUT_KINETO:
                    category = OPERATION if "::" in event["name"] else ANNOTATION
                groups.append(self._group(category, process, thread, [event]))
        return groups

    def _group(self, category: str, process: object, thread: object, events: list[Event]) -> SpanGroup:
        """Raises one of ``_DAMAGE`` if any of the events is damaged."""
        starts = self._starts([event["ts"] for event in events])
        durations = list(map(_ROUND, [event["dur"] * 1000.0 for event in events]))
        if min(durations) < 0 or max(durations) >= _MONTH:
            durations = [each if 0 <= each < _MONTH else 0 for each in durations]
        arguments = [] if category == FRAME else [event.get("args") or {} for event in events]
        if set(map(type, arguments)) - {dict}:
            raise TypeError("the arguments are no object")
        names = self._tidy_names(category, [event["name"] for event in events], arguments)
        correlations: list[int | None] = []
        launchers: list[str | None] = []
        if category == OPERATION:
            pages = self._launchers
            for name, each in zip(names, arguments, strict=True):
                if type(number := each.get("External id")) is int:
                    pages[number >> 8][number & 255] = name
        elif category in GPU_WORK or category in RUNTIME_CALLS:
            correlations = _numbers(arguments, "correlation")
            if category in GPU_WORK:
                launchers = [
                    None if n is None or (page := self._launchers.get(n >> 8)) is None else page[n & 255]
                    for n in _numbers(arguments, "External id")
                ]
        ends = list(map(operator.add, starts, durations))
        return SpanGroup(category, process, thread, names, starts, ends, arguments, correlations, launchers)

    def _tidy_names(self, category: str, names: list[str], arguments: list[dict[str, Any]]) -> list[str]:
        if category == FRAME:
            names = [_ADDRESS.sub("", name) if " at 0x" in name else name for name in names]
        elif category == "gpu_memcpy":
            renamed = {name: _COPY.sub(r"Memcpy\1To\2", name, count=1) for name in set(names)}
            names = [renamed[name] for name in names]
        elif category == ANNOTATION:
            for at, each in enumerate(arguments):
                if each.get("finished") is False and (number := step_number(names[at])) is not None:
                    names[at] = f"unfinished step {number}"
        return list(map(self._names.__getitem__, names))

    def _starts(self, times: list[float]) -> list[int]:
        base, zero = self._base, self._base * 1000
        starts = list(map(_ROUND, [(time - base) * 1000.0 for time in times]))
        earliest = min(starts)
        # Kineto writes 0 for an event whose clock is wrong, which would squash the timeline.
        if -earliest > (_MONTH if earliest + zero else _HOUR) or max(starts) > _MONTH:
            raise ValueError("its clock is wrong")
        return [start + zero for start in starts]


def step_number(name: str) -> int | None:
    """Returns the number of the step that a span of this name marks, if it marks one."""
    step = _STEP.fullmatch(name)
    return int(step[1]) if step else None


def gpu_properties(trace: ChromeTrace, process: object) -> dict[str, Any]:
    """Returns what the trace says about a GPU, once it has been read."""
    devices = trace.value("deviceProperties")
    listed = devices if type(devices) is list else []
    return next((each for each in listed if type(each) is dict and each.get("id") == process), {})


def _numbers(arguments: list[dict[str, Any]], name: str) -> list[int | None]:
    return [n if type(n := each.get(name)) is int and 0 <= n < 2**63 else None for each in arguments]


def _first_time(events: list[Event]) -> int:
    for event in events:
        with contextlib.suppress(*_DAMAGE):
            if event["ph"] in ("X", "i", "C", "M") and 1 <= event["ts"] < _LATEST_MICROSECOND:
                return int(event["ts"])
    return 0
