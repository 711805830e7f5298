"""Times mldiag and HolisticTraceAnalysis on the same PyTorch traces, and compares their GPU idle shares.

It runs in .venv-bench, with no network. It exits 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import gc
import gzip
import logging
import os
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.generated_traces import write_traces
from benchmarks.sandbox import leave_network
from mldiag.analysis.findings.explanation import explain, measurements_of
from mldiag.analysis.findings.trace_files import explain_trace_files
from mldiag.analysis.traces.summary import convert_and_summarize

ROUNDS = 5
SPEED_TARGET = 3.0  # times quicker, over all traces
USUAL_FOLDER = Path(__file__).parents[2] / "shared/traces"


class Timing(NamedTuple):
    """One tool's seconds for one trace, and the idle share that it found."""

    wall: float
    cpu: float  # of the process and its children
    idle: float | None


def with_hta(trace: Path, scratch: Path) -> float | None:
    from hta.trace_analysis import TraceAnalysis

    analysis = TraceAnalysis(trace_files={0: str(trace)}, trace_dir=str(trace.parent))
    return float(analysis.get_temporal_breakdown(visualize=False)["idle_time_pctg"].iloc[0]) / 100


def converted_and_explained(trace: Path, scratch: Path) -> float | None:
    """Does what the agent does with a capture."""
    summary = convert_and_summarize(trace, scratch / "host.xplane.pb", "host", "host", 0)
    return explain(measurements_of([], [summary])).device_idle


def explained(trace: Path, scratch: Path) -> float | None:
    """Does what ``mldiag explain --trace`` does."""
    return explain_trace_files([trace]).device_idle


TOOLS = {"HTA": with_hta, "convert, explain": converted_and_explained, "explain only": explained}


def timed(tool: Callable[[Path, Path], float | None], trace: Path, scratch: Path) -> Timing:
    def cpu_seconds() -> float:
        return time.process_time() + sum(os.times()[2:4])

    gc.collect()
    wall, cpu = time.perf_counter(), cpu_seconds()
    idle = tool(trace, scratch)
    return Timing(time.perf_counter() - wall, cpu_seconds() - cpu, idle)


def best_of_rounds(trace: Path, scratch: Path) -> dict[str, Timing]:
    """Returns each tool's quickest round. The tools take turns, so that a busy machine hits them alike."""
    rounds = [{name: timed(tool, trace, scratch) for name, tool in TOOLS.items()} for _ in range(ROUNDS)]
    return {
        name: Timing(
            min(r[name].wall for r in rounds), min(r[name].cpu for r in rounds), rounds[0][name].idle
        )
        for name in TOOLS
    }


def print_row(label: str, size: str, timings: dict[str, Timing]) -> None:
    peer, own = timings["HTA"], timings["convert, explain"]
    cells = [f"{t.wall:.3f} / {t.cpu:.3f} ({peer.cpu / t.cpu:.1f}x)" for t in timings.values()]
    idle = "" if own.idle is None or peer.idle is None else f"{own.idle:.1%}, {peer.idle:.1%}"
    print(f"{label[:34]:34} {size:>8}", *(f"{cell:>23}" for cell in cells), f"{idle:>18}")


def compare(traces: list[Path], scratch: Path) -> bool:
    print(f"Seconds on the clock / of the CPU (times quicker than HTA by the CPU); best of {ROUNDS}.")
    print(f"{'trace':34} {'JSON':>8}", *(f"{name:>23}" for name in TOOLS), f"{'idle: mldiag, HTA':>18}")
    rows = []
    for trace in traces:
        try:
            with_hta(trace, scratch)  # which also leaves imports and the disk out of the timings
        except Exception as error:
            print(f"{trace.name[:34]:34} is left out, as HTA fails on it with {type(error).__name__}.")
            continue
        rows.append(best_of_rounds(trace, scratch))
        data = trace.read_bytes()
        size = len(gzip.decompress(data) if trace.suffix == ".gz" else data)
        print_row(trace.name, f"{size / 1e6:.1f} MB", rows[-1])
    if not rows:
        return False
    totals = {
        name: Timing(sum(r[name].wall for r in rows), sum(r[name].cpu for r in rows), None) for name in TOOLS
    }
    print_row("all", "", totals)
    ratio = totals["HTA"].cpu / totals["convert, explain"].cpu
    verdict = "met" if ratio >= SPEED_TARGET else "MISSED"
    print(
        f"Converting and explaining is {ratio:.1f} times quicker. The target, {SPEED_TARGET:g}, is {verdict}."
    )
    return ratio >= SPEED_TARGET


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", nargs="?", type=Path, help="PyTorch GPU traces; ../shared/traces by default"
    )
    parser.add_argument("--generated", action="store_true", help="use generated traces, as without a folder")
    options = parser.parse_args()
    if options.folder and not options.folder.is_dir():
        parser.error(f"{options.folder} is no folder")
    if not leave_network():
        print("No network namespace can be made here, so the tools are not cut off from the network.")
    import hta.trace_analysis  # noqa: F401

    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    gc.freeze()  # or each collection would pass over all of pandas, in both tools' time
    with tempfile.TemporaryDirectory(prefix="bench-") as scratch:
        folder = options.folder or USUAL_FOLDER
        if options.generated or not folder.is_dir():
            print("These traces are generated, in the shape of PyTorch's on a GPU.")
            folder = write_traces(Path(scratch))
        traces = sorted(
            path.absolute() for path in folder.iterdir() if path.name.endswith((".json", ".json.gz"))
        )
        return 0 if compare(traces, Path(scratch)) else 1


if __name__ == "__main__":
    sys.exit(main())
