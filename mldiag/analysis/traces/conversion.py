"""Turns PyTorch's Chrome trace into the file that XProf opens.

The names of planes, lines and stats here are those that XProf's tools look for (xplane_schema.cc in OpenXLA).
"""

from __future__ import annotations

import gzip
import re
import tempfile
import zlib
from array import array
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mldiag.analysis.traces.chrome_trace import ChromeTrace
from mldiag.analysis.traces.errors import TraceError
from mldiag.analysis.traces.xplane_writer import XLineWriter, XPlaneWriter, XSpaceWriter
from mldiag.store.backends.files import replace_file

# Stats that the conversion adds for the summary to read.
CATEGORY_STAT, LAUNCHER_STAT = "cat", "launched_by"
OPERATION, FRAME, ANNOTATION = "cpu_op", "python_function", "user_annotation"
DATA_LOADER = "enumerate(DataLoader)#"
STEP_NAME, COUNTERS_LINE, FRAMES_LINE = "train", "_counters_", ": Python frames"

_GPU_WORK = frozenset({"kernel", "gpu_memcpy", "gpu_memset"})
_GPU_OVERLAYS = {"gpu_user_annotation": "annotations", "cuda_sync": "waits"}
_LAUNCHES = frozenset({"cuda_runtime", "cuda_driver"})
_OLD_CATEGORIES = {
    "Kernel": "kernel",
    "Memcpy": "gpu_memcpy",
    "Memset": "gpu_memset",
    "Runtime": "cuda_runtime",
}
_BOOKKEEPING = frozenset(
    {
        *("Ev Idx", "External id", "Record function id", "Sequence number", "Fwd thread id"),
        *("Python id", "Python parent id", "Python module id", "Python thread"),
        *("cbid", "correlation", "device", "context", "stream", "queued"),
    }
)
_LAUNCH_ARGUMENTS = {
    "registers per thread": "regs",
    "shared memory": "static_shared",  # Kineto gives the sum of static and dynamic
    "grid": "grid",
    "block": "block",
    "est. achieved occupancy %": "occ_pct",
}
_GPU_PROPERTIES = {
    "name": "gpu_device_name",
    "vendor": "device_vendor",
    "totalGlobalMem": "memory_size",
    "numSms": "core_count",
    "computeMajor": "compute_cap_major",
    "computeMinor": "compute_cap_minor",
}
_STEP = re.compile(r"ProfilerStep#(-?\d{1,18})")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_COPY = re.compile(r"Memcpy ([HD])to([HD])")
_LONGEST_ARGUMENT = 2000
_CACHED_ARGUMENTS = 10_000
_HOUR, _MONTH = 3600 * 10**9, 30 * 86400 * 10**9


def convert(source: Path, target: Path, host: str) -> None:
    """Converts a Chrome trace, which may be gzipped, to an XSpace file. Raises TraceError or OSError."""

    def write(draft: Path) -> None:
        opened = gzip.open(source) if source.suffix == ".gz" else source.open("rb")  # noqa: SIM115
        with opened as file, tempfile.TemporaryFile(dir=draft.parent) as scratch:
            writer = XSpaceWriter(scratch)
            origin = _Converter(ChromeTrace(file), writer).run()  # type: ignore[arg-type]
            with draft.open("wb") as output:
                writer.write(output, host, origin)

    try:
        replace_file(target, write)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise TraceError(f"it is damaged ({error})") from None


class _Converter:
    """Adds one Chrome trace's events to an XSpace writer."""

    def __init__(self, trace: ChromeTrace, writer: XSpaceWriter) -> None:
        self._trace, self._writer = trace, writer
        self._host = writer.plane(0, "/host:CPU")
        self._gpus: dict[object, XPlaneWriter] = {}
        self._lines: dict[tuple[object, object, str], XLineWriter] = {}
        self._thread_names: dict[tuple[object, object], str] = {}
        self._types: dict[tuple[XPlaneWriter, str, str], int] = {}
        self._arguments: dict[tuple[XPlaneWriter, str, str], bytes] = {}
        self._launchers = _LauncherNames()
        self._memory_peaks: dict[str, int] = {}
        self._counters: XLineWriter | None = None

    def run(self) -> int:
        """Converts all events, and returns the time of the earliest."""
        handlers: dict[object, Callable[[dict[str, Any], int], bool]] = {
            "X": self._add_span,
            "i": self._add_instant,
            "C": self._add_counter,
            "M": self._set_thread_name,
        }
        first = origin = None
        for event in self._trace.events():
            try:
                if (handler := handlers.get(event["ph"])) is None:
                    continue
                if "ts" not in event and event["ph"] == "M":
                    self._set_thread_name(event, 0)
                    continue
                start = _nanoseconds(event["ts"])
                first = first or start
                # Kineto writes 0 for an event whose clock is wrong, which would squash the timeline.
                if abs(start - first) > (_MONTH if start else _HOUR):
                    continue
                if handler(event, start) and (origin is None or start < origin):
                    origin = start
            except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
                continue  # a damaged event
        self._name_lines()
        if isinstance(base := self._trace.header_value("baseTimeNanoseconds"), int) and origin is not None:
            task = self._writer.plane(0, "Task Environment")
            task.stats = task.stat("profile_start_time", base + origin, field=6)
        return origin or 0

    def _add_span(self, event: dict[str, Any], start: int) -> bool:
        """Adds an event with a duration. Like the other handlers, it returns whether it added anything."""
        category, name, arguments = event.get("cat", ""), event["name"], event.get("args") or {}
        category = _OLD_CATEGORIES.get(category, category)
        if event["pid"] == "CPU functions":  # without Kineto, nothing has a category
            category = OPERATION if "::" in name else ANNOTATION
        duration = _nanoseconds(event["dur"])
        if not 0 <= duration < _MONTH:
            duration = 0
        plane, part = self._host, ""
        if category == FRAME:
            # Frames get their own line: an annotation can begin in one frame and end in another.
            name, part, stats = _ADDRESS.sub("", name) if " at 0x" in name else name, "Python", b""
        elif category in _GPU_WORK:
            plane, part = self._gpu(event["pid"]), "GPU"
            stats = self._gpu_stats(plane, category, arguments)
            name = _COPY.sub(r"Memcpy\1To\2", name, count=1) if category == "gpu_memcpy" else name
        elif category in _GPU_OVERLAYS:
            # Not on the GPU's plane, where XProf would stretch the step before to cover them.
            part, stats = _GPU_OVERLAYS[category], self._stats(plane, arguments)
        elif category == "Trace":  # the profiler's own span
            return False
        else:
            name, stats = self._host_span(category, name, arguments)
        event_type = self._types.get((plane, category, name)) or self._new_type(plane, category, name)
        self._writer.add(self._line(plane, event, part), start, duration, event_type, stats)
        return True

    def _host_span(self, category: str, name: str, arguments: dict[str, Any]) -> tuple[str, bytes]:
        host = self._host
        if name.startswith("ProfilerStep#") and (step := _STEP.fullmatch(name)):
            if arguments.get("finished") is False:
                return f"unfinished step {step[1]}", b""
            return STEP_NAME, host.stat("step_num", int(step[1])) + host.stat("_r", 1)
        stats = self._stats(host, arguments)
        if category in _LAUNCHES:
            return name, stats + _correlation(host, arguments)
        if category == OPERATION:
            self._launchers.add(arguments.get("External id"), name)
        elif name.startswith(DATA_LOADER):
            stats += host.shared_stat("_ipl_stage_name", "DataLoader")  # XProf then counts it as input
        return name, stats

    def _gpu_stats(self, gpu: XPlaneWriter, category: str, arguments: dict[str, Any]) -> bytes:
        stats = self._stats(gpu, arguments) + _correlation(gpu, arguments)
        if launcher := self._launchers.get(arguments.get("External id")):
            stats += gpu.shared_stat(LAUNCHER_STAT, launcher[0]) + gpu.shared_stat("tf_op", launcher[1])
        if category == "kernel":
            figures = (
                f"{xprof}:{str(arguments[kineto]).strip('[]').replace(' ', '')}"
                for kineto, xprof in _LAUNCH_ARGUMENTS.items()
                if kineto in arguments
            )
            return stats + gpu.stat("kernel_details", " ".join(figures) or "unknown")
        details = "memcpy_details" if category == "gpu_memcpy" else "Memset_details"
        return stats + gpu.stat(details, f"num_bytes:{arguments.get('bytes', 0)}")

    def _add_instant(self, event: dict[str, Any], start: int) -> bool:
        if event.get("s") == "g":  # the profiler's own start and end
            return False
        host, name, arguments = self._host, event["name"], event.get("args") or {}
        if name == "[memory]":
            name = "MemoryAllocation" if arguments["Bytes"] > 0 else "MemoryDeallocation"
            stats = self._add_memory(arguments, start)
        else:
            stats = self._stats(host, arguments)
        event_type = self._types.get((host, "", name)) or self._new_type(host, "", name)
        self._writer.add(self._line(host, event, ""), start, 0, event_type, stats)
        return True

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

    def _add_counter(self, event: dict[str, Any], start: int) -> bool:
        for unit, value in event["args"].items():
            if type(value) in (int, float):
                self._count(f"{event['name']} {unit}".strip(), unit or "value", value, start)
        return True

    def _count(self, name: str, unit: str, value: float, start: int) -> None:
        host = self._host
        self._counters = self._counters or host.line(COUNTERS_LINE)
        event_type = self._types.get((host, "", name)) or self._new_type(host, "", name)
        # The trace viewer drops a counter whose values are signed integers.
        self._writer.add(self._counters, start, 0, event_type, host.stat(unit, float(value)))

    def _set_thread_name(self, event: dict[str, Any], start: int) -> bool:
        if event["name"] == "thread_name":
            self._thread_names[event["pid"], event["tid"]] = str(event["args"]["name"]).strip()
        return False

    def _stats(self, plane: XPlaneWriter, arguments: dict[str, Any]) -> bytes:
        stats = b""
        for name, value in arguments.items():
            if name not in _BOOKKEEPING:
                key = (plane, name, str(value)[:_LONGEST_ARGUMENT])
                if (stat := self._arguments.get(key)) is None:
                    if len(self._arguments) > _CACHED_ARGUMENTS:
                        self._arguments.clear()
                    stat = plane.stat(name, value if type(value) in (int, float) else key[2])
                    self._arguments[key] = stat
                stats += stat
        return stats

    def _new_type(self, plane: XPlaneWriter, category: str, name: str) -> int:
        names = (_as_xprof_operation(name), name) if category == OPERATION else (name, "")
        number = plane.event_type(*names, {CATEGORY_STAT: category} if category else {})
        self._types[plane, category, name] = number
        return number

    def _line(self, plane: XPlaneWriter, event: dict[str, Any], part: str) -> XLineWriter:
        key = (event["pid"], event["tid"], part)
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
            gpu = self._gpus[process] = self._writer.plane(number, f"/device:GPU:{number}")
            devices = self._trace.header_value("deviceProperties") or ()
            device: dict[str, Any] = next((each for each in devices if each.get("id") == process), {})
            if device:
                device["vendor"] = "AMD" if "AMD" in str(device.get("name")) else "Nvidia"
            gpu.stats = b"".join(
                gpu.stat(xprof, device[kineto], field=6)
                for kineto, xprof in _GPU_PROPERTIES.items()
                if kineto in device
            )
        return self._gpus[process]


class _LauncherNames:
    """Maps Kineto's external ids, by which a kernel refers to its launcher, to operation names.

    The ids are mostly consecutive, so they are kept in arrays of 256 that take four bytes for each.
    """

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._names: list[tuple[str, str] | None] = [None]
        self._pages: dict[int, array[int]] = {}

    def add(self, external_id: object, name: str) -> None:
        if type(external_id) is int:
            if name not in self._numbers:
                self._numbers[name] = len(self._names)
                self._names.append((name, _as_xprof_operation(name)))
            if (page := self._pages.get(external_id >> 8)) is None:
                page = self._pages[external_id >> 8] = array("I", [0] * 256)
            page[external_id & 255] = self._numbers[name]

    def get(self, external_id: object) -> tuple[str, str] | None:
        """Returns the operation's own name and XProf's name for it, or None for an unknown id."""
        if type(external_id) is int and (page := self._pages.get(external_id >> 8)):
            return self._names[page[external_id & 255]]
        return None


def _correlation(plane: XPlaneWriter, arguments: dict[str, Any]) -> bytes:
    """Returns the stat that ties a kernel to its launch, and so to its step."""
    number = arguments.get("correlation")
    return plane.stat("correlation_id", number) if type(number) is int else b""


def _as_xprof_operation(name: str) -> str:
    """Renames ``aten::mm`` to ``aten.mm:Mm``, because XProf's op table lists only TensorFlow-style names."""
    words = re.findall(r"[A-Za-z0-9_]+", name) or ["unnamed"]
    kind = words[-1] if not words[-1][0].isdigit() else f"_{words[-1]}"
    return f"{'.'.join(words).lstrip('_') or 'unnamed'}:{kind[0].upper()}{kind[1:]}"


def _nanoseconds(microseconds: float) -> int:
    """Converts exactly. Multiplying the whole float would round away the last digit of a large time."""
    whole = int(microseconds)
    return whole * 1000 + round((microseconds - whole) * 1000)
