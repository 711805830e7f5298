"""Describes what a trace's devices did: their idle time, their kernels and their copies."""

from __future__ import annotations

import itertools
import operator
from collections import Counter

from mldiag.analysis.traces.division import Division
from mldiag.analysis.traces.operations import FULL_PRECISION, NO_KERNEL, Work
from mldiag.analysis.traces.self_times import SelfTimes
from mldiag.analysis.traces.spans import Spans
from mldiag.analysis.traces.step_windows import StepWindows
from mldiag.analysis.traces.timeline import Timeline, Track
from mldiag.model.step_parts import SYNC
from mldiag.model.trace_summary import Copies, DeviceWork

_LONG_OPERATION = 2_000_000  # in nanoseconds; far more than a launch takes


def device_idle(timeline: Timeline, windows: StepWindows) -> float | None:
    """Returns the share of the time from the devices' first work to their last in which they ran nothing."""
    running = Spans.union(stream.covered() for stream in timeline.streams) - windows.phases
    if not running:
        return None
    return 1 - running.length / (Spans((running.edges[0], running.edges[-1])) - windows.phases).length


def device_work(
    timeline: Timeline,
    windows: StepWindows,
    division: Division,
    times: Counter[Work],
    counts: Counter[Work],
    weight: float,
) -> DeviceWork:
    """``weight`` is the share of a step that a nanosecond of a kernel's time stands for."""
    kernels = [work for work in times if work.kind == "compute" and work.detail != NO_KERNEL]
    full_precision = sum(times[work] for work in kernels if work.detail == FULL_PRECISION)
    return DeviceWork(
        name=timeline.device_name,
        compute_capability=timeline.compute_capability,
        kernels=sum(counts[work] for work in kernels),
        kernel_time=sum(times[work] for work in kernels) / 1e9,
        full_precision_share=full_precision * weight,
        waits=sum(start in windows.moments for start, _ in timeline.during(SYNC)),
        launching=division.launching_by_pass(),
        copies=_copies(timeline, windows, times, counts),
        host_operation=_host_operation(timeline, division.launching),
    )


def _host_operation(timeline: Timeline, launching: Spans) -> str | None:
    """Names the host's costliest long operation, if such operations take most of the time "launch"."""
    times: Counter[Work] = Counter()
    for thread in timeline.threads:
        all_of, long = thread.operations, Track()
        are_long = map(_LONG_OPERATION.__le__, map(operator.sub, all_of.ends, all_of.starts))
        for at in itertools.compress(itertools.count(), are_long):
            if all_of.work[at].name.startswith("aten::"):  # others may only wrap many launches
                long.add_work(all_of.starts[at], all_of.ends[at], all_of.work[at])
        times.update(SelfTimes(launching).add_track(long).times)
    return times.most_common(1)[0][0].name if times.total() > launching.length / 2 else None


def _copies(
    timeline: Timeline, windows: StepWindows, times: Counter[Work], counts: Counter[Work]
) -> list[Copies]:
    sizes: Counter[str] = Counter()
    for stream in timeline.streams:
        for at, size in stream.copied_bytes.items():
            if windows.moments.length_between(stream.starts[at], stream.ends[at]):
                sizes[stream.work[at].detail] += size
    copies = []
    for detail in sorted({work.detail for work in times if work.kind == "copy"}):
        alike = [work for work in times if work.kind == "copy" and work.detail == detail]
        direction, _, memory = detail.partition(",")
        seconds = sum(times[work] for work in alike) / 1e9
        copies.append(
            Copies(direction, memory or None, sum(counts[work] for work in alike), sizes[detail], seconds)
        )
    return sorted(copies, key=lambda each: -each.seconds)
