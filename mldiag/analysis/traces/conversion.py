"""Turns PyTorch's Chrome trace into the file that XProf opens.

The names of planes, lines and stats here are those that XProf's tools look for (xplane_schema.cc in OpenXLA).
"""

from __future__ import annotations

import operator
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mldiag.analysis.traces.chrome_spans import (
    DATA_LOADER,
    FRAME,
    GPU_OVERLAYS,
    GPU_WORK,
    OPERATION,
    RUNTIME_CALLS,
    ChromeSpans,
    SpanGroup,
    gpu_properties,
    step_number,
)
from mldiag.analysis.traces.chrome_trace import ChromeTrace, open_chrome_trace
from mldiag.analysis.traces.event_arguments import EncodedArguments
from mldiag.analysis.traces.memo import Memo
from mldiag.analysis.traces.xplane_writer import XLineWriter, XPlaneWriter, XSpaceWriter
from mldiag.store.backends.files import replace_file

# Stats that the conversion adds for the summary to read.
CATEGORY_STAT, LAUNCHER_STAT = "cat", "launched_by"
STEP_NAME, COUNTERS_LINE, FRAMES_LINE = "train", "_counters_", ": Python frames"

_GPU_PROPERTIES = {
    "name": "gpu_device_name",
    "vendor": "device_vendor",
    "totalGlobalMem": "memory_size",
    "numSms": "core_count",
    "computeMajor": "compute_cap_major",
    "computeMinor": "compute_cap_minor",
}


def convert(
    source: Path, target: Path, host: str, also: Callable[[SpanGroup], None] | None = None
) -> ChromeTrace:
    """Converts a Chrome trace, which may be gzipped, to an XSpace file. Raises TraceError or OSError.

    :param also: Is given each group of spans, so that the trace is parsed only once.
    :returns: The trace, which has been read to its end.
    """
    with open_chrome_trace(source) as trace:

        def write(draft: Path) -> None:
            with tempfile.TemporaryFile(dir=draft.parent) as scratch:
                writer = XSpaceWriter(scratch)
                origin = _Converter(trace, writer).run(also)
                with draft.open("wb") as output:
                    writer.write(output, host, origin)

        replace_file(target, write)
    return trace


class _Converter:
    """Adds one Chrome trace's events to an XSpace writer."""

    def __init__(self, trace: ChromeTrace, writer: XSpaceWriter) -> None:
        self._trace, self._spans, self._writer = trace, ChromeSpans(trace), writer
        self._host = writer.plane(0, "/host:CPU")
        self._gpus: dict[object, XPlaneWriter] = {}
        self._lines: dict[tuple[object, object, str], XLineWriter] = {}
        self._thread_names: dict[tuple[object, object], str] = {}
        self._types: Memo[tuple[XPlaneWriter, str], Memo[str, int]] = Memo(
            lambda key: Memo(lambda name: _new_type(*key, name))
        )
        self._launchers: Memo[XPlaneWriter, Memo[str | None, bytes]] = Memo(
            lambda gpu: Memo(lambda name: _launcher_stats(gpu, name))
        )
        self._encoded = EncodedArguments()
        self._memory_peaks: dict[str, int] = {}
        self._counters: XLineWriter | None = None
        self._origin: int | None = None

    def run(self, also: Callable[[SpanGroup], None] | None) -> int:
        """Converts all events, and returns the time of the earliest."""
        for groups, others in self._spans.blocks():
            for group in groups:
                if also:
                    also(group)
                self._add_spans(group)
            for event in others:
                try:
                    self._add_other(event)
                except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
                    continue  # a damaged event
        self._name_lines()
        self._describe_gpus()
        if isinstance(base := self._trace.value("baseTimeNanoseconds"), int) and self._origin is not None:
            task = self._writer.plane(0, "Task Environment")
            task.stats = task.stat("profile_start_time", base + self._origin, field=6)
        return self._origin or 0

    def _add_spans(self, group: SpanGroup) -> None:
        plane, part, category, names = self._host, "", group.category, group.names
        if category == FRAME:
            # Frames get their own line: an annotation can begin in one frame and end in another.
            part, stats = "Python", [b""] * len(names)
        else:
            if category in GPU_WORK:
                plane, part = self._gpu(group.process), "GPU"
            elif category in GPU_OVERLAYS:
                # Not on the GPU's plane, where XProf would stretch the step before to cover them.
                part = GPU_OVERLAYS[category]
            stats = self._encoded.of(plane, category, group.arguments)
        if category in GPU_WORK:
            stats = list(map(operator.add, stats, map(self._launchers[plane].__getitem__, group.launchers)))
        if category in GPU_WORK or category in RUNTIME_CALLS:
            # This ties a kernel to its launch, and so to its step.
            stats = list(map(operator.add, stats, plane.number_stats("correlation_id", group.correlations)))
        elif not part and any(name.startswith(("ProfilerStep#", DATA_LOADER)) for name in set(names)):
            names = self._mark_steps_and_input(group, stats)
        types = map(self._types[plane, category].__getitem__, names)
        line = self._line(plane, group.process, group.thread, part)
        self._writer.add_many(line, group.starts, group.ends, types, stats)
        self._note_time(min(group.starts))

    def _mark_steps_and_input(self, group: SpanGroup, stats: list[bytes]) -> list[str]:
        """Adds the stats by which XProf knows a step or a wait for input, and returns the spans' names."""
        host, names = self._host, list(group.names)
        for at, name in enumerate(names):
            if name.startswith(DATA_LOADER):
                stats[at] += host.shared_stat("_ipl_stage_name", "DataLoader")
            elif (number := step_number(name)) is not None:
                names[at], stats[at] = STEP_NAME, host.stat("step_num", number) + host.stat("_r", 1)
        return names

    def _add_other(self, event: dict[str, Any]) -> None:
        if event["ph"] == "M":
            if event["name"] == "thread_name":
                self._thread_names[event["pid"], event["tid"]] = str(event["args"]["name"]).strip()
        elif event["ph"] == "i":
            self._add_instant(event, self._spans.nanoseconds(event["ts"]))
        else:
            self._add_counter(event, self._spans.nanoseconds(event["ts"]))

    def _note_time(self, start: int) -> None:
        if self._origin is None or start < self._origin:
            self._origin = start

    def _add_instant(self, event: dict[str, Any], start: int) -> None:
        if event.get("s") == "g":  # the profiler's own start and end
            return
        host, name, arguments = self._host, event["name"], event.get("args") or {}
        if name == "[memory]":
            name = "MemoryAllocation" if arguments["Bytes"] > 0 else "MemoryDeallocation"
            stats = self._add_memory(arguments, start)
        else:
            (stats,) = self._encoded.of(host, "", [dict(arguments)])
        line = self._line(host, event["pid"], event["tid"], "")
        self._writer.add(line, start, 0, self._types[host, ""][name], stats)
        self._note_time(start)

    def _add_memory(self, arguments: dict[str, Any], start: int) -> bytes:
        """Adds a point to the device's curve, and returns the stats for the memory profile."""
        device = "CPU" if arguments["Device Id"] < 0 else f"GPU {arguments['Device Id']}"
        size, used = abs(arguments["Bytes"]), arguments["Total Allocated"]
        peak = self._memory_peaks[device] = max(used, self._memory_peaks.get(device, 0))
        self._count(f"{device} memory", "bytes", used, start)
        stat = self._host.stat
        return (
            self._host.shared_stat("allocator_name", device)
            + stat("bytes_allocated", used)
            + stat("bytes_available", max(0, arguments.get("Total Reserved", 0) - used))
            + stat("peak_bytes_in_use", peak)
            + stat("requested_bytes", size)
            + stat("allocation_bytes", size)
            + stat("addr", arguments.get("Addr", 0))
        )

    def _add_counter(self, event: dict[str, Any], start: int) -> None:
        for unit, value in event["args"].items():
            if type(value) in (int, float):
                self._count(f"{event['name']} {unit}".strip(), unit or "value", value, start)

    def _count(self, name: str, unit: str, value: float, start: int) -> None:
        host = self._host
        self._counters = self._counters or host.line(COUNTERS_LINE)
        # The trace viewer drops a counter whose values are signed integers.
        self._writer.add(self._counters, start, 0, self._types[host, ""][name], host.stat(unit, float(value)))
        self._note_time(start)

    def _line(self, plane: XPlaneWriter, process: object, thread: object, part: str) -> XLineWriter:
        key = (process, thread, part)
        return self._lines.get(key) or self._lines.setdefault(key, plane.line(""))

    def _name_lines(self) -> None:
        for (process, thread, part), line in self._lines.items():
            name = self._thread_names.get((process, thread)) or f"thread {thread}"
            if part in ("", "Python"):
                line.name = name + FRAMES_LINE if part else name
            else:
                line.name = f"Stream #{thread}" if part == "GPU" else f"GPU {process} stream {thread}: {part}"

    def _gpu(self, process: object) -> XPlaneWriter:
        if process not in self._gpus:
            number = process if isinstance(process, int) and 0 <= process < 256 else 256 + len(self._gpus)
            self._gpus[process] = self._writer.plane(number, f"/device:GPU:{number}")
        return self._gpus[process]

    def _describe_gpus(self) -> None:
        for process, gpu in self._gpus.items():
            if device := gpu_properties(self._trace, process):
                device["vendor"] = "AMD" if "AMD" in str(device.get("name")) else "Nvidia"
                gpu.stats = b"".join(
                    gpu.stat(xprof, device[kineto], field=6)
                    for kineto, xprof in _GPU_PROPERTIES.items()
                    if kineto in device
                )


def _new_type(plane: XPlaneWriter, category: str, name: str) -> int:
    names = (_as_xprof_operation(name), name) if category == OPERATION and name != STEP_NAME else (name, "")
    return plane.event_type(*names, {CATEGORY_STAT: category} if category else {})


def _launcher_stats(gpu: XPlaneWriter, name: str | None) -> bytes:
    if name is None:
        return b""
    return gpu.shared_stat(LAUNCHER_STAT, name) + gpu.shared_stat("tf_op", _as_xprof_operation(name))


def _as_xprof_operation(name: str) -> str:
    """Renames ``aten::mm`` to ``aten.mm:Mm``, because XProf's op table lists only TensorFlow-style names."""
    words = re.findall(r"[A-Za-z0-9_]+", name) or ["unnamed"]
    kind = words[-1] if not words[-1][0].isdigit() else f"_{words[-1]}"
    return f"{'.'.join(words).lstrip('_') or 'unnamed'}:{kind[0].upper()}{kind[1:]}"
