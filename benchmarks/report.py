"""Turns samples into a Markdown table, and checks them against the targets."""

from __future__ import annotations

import contextlib
import dataclasses
import importlib.metadata
import platform
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import psutil

from benchmarks.measurements import STEPS_PER_SECOND
from benchmarks.tools import OURS, PEERS, TOOLS, wandb

Results = Mapping[str, Mapping[str, Sequence[Any]]]  # by tool, then by kind of sample, over all rounds

CONSOLE_TARGET = 10


def _p99(samples: Sequence[float]) -> float:
    return statistics.quantiles(samples, n=100, method="inclusive")[-1]


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


@dataclasses.dataclass(frozen=True)
class Cost:
    """A row in which less is better, ending with the best peer's figure over ours."""

    label: str
    kind: str
    statistic: Callable[[Sequence[float]], float] = statistics.median
    target: float = 0

    def figure(self, results: Results, tool: str) -> float:
        return self.statistic(results[tool][self.kind])

    def advantage(self, results: Results) -> tuple[float, str]:
        best, peer = min((self.figure(results, peer.name), peer.name) for peer in PEERS)
        return best / self.figure(results, OURS.name), peer

    def cells(self, results: Results) -> list[str]:
        ratio, peer = self.advantage(results)
        return [*(_number(self.figure(results, tool)) for tool in TOOLS), f"{_number(ratio)} ({peer})"]


@dataclasses.dataclass(frozen=True)
class Fact:
    """A row without a ratio."""

    label: str
    describe: Callable[[Mapping[str, Sequence[Any]]], str]

    def cells(self, results: Results) -> list[str]:
        return [*(self.describe(results[tool]) for tool in TOOLS), ""]


SHORT = Cost("Added to a short command, ms", "short command")
LOST = Fact("Steps lost on SIGKILL", lambda found: f"{sum(found['lost'])} of {sum(found['acknowledged'])}")
HEAVY = Fact("Heavy modules imported", lambda found: ", ".join(found["heavy modules"]) or "none")
ROWS = (
    Cost("Burst, median, µs", "burst", target=10),
    Cost("Burst, p99, µs", "burst", _p99),
    Cost(f"{STEPS_PER_SECOND} steps/s, median, µs", "paced", target=3),
    Cost(f"{STEPS_PER_SECOND} steps/s, p99, µs", "paced", _p99),
    *(Cost(f"{kind} values, median, µs", kind) for kind in ("NumPy", "JAX", "PyTorch")),
    LOST,
    Cost("A million points into the store, ms", "bulk", target=5),
    Cost("Bytes a point", "bytes", target=1),
    Cost("Reading a million points, ms", "series", target=20),
    Cost("The same into Python lists, ms", "lists"),
    Cost("Import the package, ms", "package import", target=2),
    Cost("Import what records, ms", "recording import"),
    SHORT,
    HEAVY,
)


class Target(NamedTuple):
    wanted: str
    found: str
    met: bool

    def __str__(self) -> str:
        return f"- {'Met' if self.met else '**MISSED**'}: {self.wanted} ({self.found})."


def targets(results: Results, console_starts: Mapping[str, float]) -> list[Target]:
    ours, (own_start, peer_start) = results[OURS.name], console_starts.values()
    added, added_by_wandb = (SHORT.figure(results, tool.name) for tool in (OURS, wandb.TOOL))
    advantages = [(row, row.advantage(results)[0]) for row in ROWS if isinstance(row, Cost) and row.target]
    return [
        *(
            Target(
                f"{row.label}: {row.target:g} times better than the best peer",
                f"{ratio:.1f} times",
                ratio >= row.target,
            )
            for row, ratio in advantages
        ),
        Target(
            "`mldiag run` adds no more than W&B's import, start and finish",
            f"{added:,.0f} and {added_by_wandb:,.0f} ms",
            added <= added_by_wandb,
        ),
        Target(
            f"the console shows data {CONSOLE_TARGET} times sooner than `mlflow ui`",
            f"{own_start:.2f} and {peer_start:.1f} s, {peer_start / own_start:.1f} times",
            peer_start >= CONSOLE_TARGET * own_start,
        ),
        Target("no acknowledged step is lost on SIGKILL", LOST.describe(ours), not any(ours["lost"])),
        Target(
            "importing loads no orchestrator, NumPy or protobuf",
            HEAVY.describe(ours),
            not ours["heavy modules"],
        ),
    ]


def table(results: Results) -> str:
    lines = [
        ["", *TOOLS, "Best peer ÷ mldiag"],
        ["---", *["---:"] * (len(TOOLS) + 1)],
        ["Version", *(importlib.metadata.version(tool.distribution) for tool in TOOLS.values()), ""],
        *([row.label, *row.cells(results)] for row in ROWS),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def conditions(rounds: int, isolated: bool) -> str:
    network = "a namespace with only loopback" if isolated else "the host's, as no namespace could be made"
    gibibytes = psutil.virtual_memory().total / 2**30
    return (
        f"{_processor()}, {psutil.cpu_count()} logical cores, {gibibytes:.0f} GiB; "
        f"{platform.system()} {platform.machine()}; Python {platform.python_version()}. "
        f"Rounds: {rounds}. Network: {network}."
    )


def _processor() -> str:
    with contextlib.suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or "Unknown processor"
