"""Each measurement runs one tool once, in a fresh sandbox, and returns samples by name."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from benchmarks.sandbox import Sandbox
from benchmarks.tools import OURS
from benchmarks.workload import NAMES, BenchmarkError, steps_missing

Samples = dict[str, Sequence[Any]]

WARM_UP_STEPS = 20
BURST_STEPS = 300
PACED_STEPS = 150
ARRAY_STEPS = 100
POINTS = 1_000_000
STEPS_PER_SECOND = 100
# Different lengths, so that the kill does not always fall at the same point of a tool's flush cycle.
STEPS_BEFORE_KILL = (63, 79, 96)
HEAVY_MODULES = ("airflow", "kfp", "numpy", "google.protobuf")

# These two import nothing first, since the tool would then get that module for free.
_TIME_IMPORT = """
import time
start = time.perf_counter()
{statement}
print(time.perf_counter() - start)
"""
# Attempts count, because the orchestrators are not installed here and a guarded import would go unseen.
_WATCH_IMPORT = """
import sys
asked = set(sys.modules)
class Watcher:
    def find_spec(name, path=None, target=None):
        asked.add(name)
sys.meta_path.insert(0, Watcher)
{statement}
print(*asked)
"""


def burst(box: Sandbox, round_number: int) -> Samples:
    return {"burst": _call_microseconds(box, BURST_STEPS, period=0)}


def paced(box: Sandbox, round_number: int) -> Samples:
    return {"paced": _call_microseconds(box, PACED_STEPS, period=1 / STEPS_PER_SECOND)}


def kill(box: Sandbox, round_number: int) -> Samples:
    steps = STEPS_BEFORE_KILL[round_number % len(STEPS_BEFORE_KILL)]
    box.work("train", steps=steps, period=1 / STEPS_PER_SECOND, killed=True)
    return {"acknowledged": [steps], "lost": [_steps_missing(box, steps)]}


def imports(box: Sandbox, round_number: int) -> Samples:
    package, recording = box.tool.package_import, box.tool.recording_import
    samples: Samples = {}
    if round_number == 0:  # it also leaves bytecode and the page cache warm for the timings
        asked = box.python("-c", _WATCH_IMPORT.format(statement=f"{package}\n{recording or ''}")).split()
        samples["heavy modules"] = [name for name in HEAVY_MODULES if name in asked]
    samples["package import"] = [_import_milliseconds(box, package)]
    samples["recording import"] = (
        [_import_milliseconds(box, recording)] if recording else samples["package import"]
    )
    return samples


def short_command(box: Sandbox, round_number: int) -> Samples:
    """Measures the time that a run adds to an interpreter that does nothing."""
    bare = _seconds(box, "-c", "pass")
    if box.tool is OURS:
        arguments = ["-m", "mldiag", "run", "--store", "store", "--", sys.executable, "-c", "pass"]
    else:
        arguments = ["-m", "benchmarks.worker", "bulk", box.tool.name, '{"steps": 0}']
        bare = _seconds(box, "-c", "import benchmarks.worker")
    return {"short command": [1000 * (_seconds(box, *arguments) - bare)]}


def arrays(box: Sandbox, round_number: int) -> Samples:
    found = box.work("arrays", steps=WARM_UP_STEPS + ARRAY_STEPS)
    _check_whole(box, len(found) * (WARM_UP_STEPS + ARRAY_STEPS))
    return {kind: [time / 1000 for time in times[WARM_UP_STEPS:]] for kind, times in found.items()}


def bulk(box: Sandbox, round_number: int) -> Samples:
    points = int(POINTS * box.tool.bulk_share)
    seconds = box.work("bulk", steps=points // len(NAMES))
    stored = sum(
        path.stat().st_size for path in box.folder.rglob("*") if path.is_file() and not path.is_symlink()
    )
    _check_whole(box, points // len(NAMES))
    return {"bulk": [1000 * seconds / box.tool.bulk_share], "bytes": [stored / points]}


def series(box: Sandbox, round_number: int) -> Samples:
    points = int(POINTS * box.tool.series_share)
    box.work("fill", steps=points)

    def milliseconds(as_lists: bool) -> list[float]:
        length, seconds = box.work("read_series", as_lists=as_lists)
        if length != points:
            raise BenchmarkError(f"it read {length} of {points} points")
        return [1000 * seconds / box.tool.series_share]

    quickest = milliseconds(as_lists=False)
    return {"series": quickest, "lists": milliseconds(as_lists=True) if box.tool.read_lists else quickest}


Measurement = Callable[[Sandbox, int], Samples]
EACH_ROUND: tuple[Measurement, ...] = (imports, short_command, burst, paced, kill)
ONCE: tuple[Measurement, ...] = (arrays, bulk, series)


def _seconds(box: Sandbox, *arguments: str) -> float:
    start = time.perf_counter()
    box.python(*arguments)
    return time.perf_counter() - start


def _check_whole(box: Sandbox, steps: int) -> None:
    if missing := _steps_missing(box, steps):
        raise BenchmarkError(f"{missing} of {steps} steps are not in its storage after a clean finish")


def _call_microseconds(box: Sandbox, timed_steps: int, period: float) -> list[float]:
    steps = WARM_UP_STEPS + timed_steps
    nanoseconds = box.work("train", steps=steps, period=period, killed=False)
    _check_whole(box, steps)
    return [time / 1000 for time in nanoseconds[WARM_UP_STEPS:]]


def _steps_missing(box: Sandbox, steps: int) -> int:
    return steps_missing(map(tuple, box.work("read")), steps)


def _import_milliseconds(box: Sandbox, statement: str) -> float:
    return float(box.python("-c", _TIME_IMPORT.format(statement=statement)).split()[-1]) * 1000
