"""Measures how often a comparison of consecutive runs is right, with and without a competing load.

    python -m benchmarks.gate [--rounds N] [--keep STORE] [--judge STORE]

A round runs each job four times in a shuffled order: as it is and with a fifth more work, alone and beside a
busy process for each CPU. Each pair of a job's runs is a trial.
"""

from __future__ import annotations

import argparse
import contextlib
import itertools
import os
import random
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import mldiag
from benchmarks.profiling import MLDIAG, output, verdict, workplace
from mldiag.analysis.performance.baselines import Baselines
from mldiag.model.margins import parse_margins
from mldiag.settings import load_settings
from mldiag.store.run import Run

STEPS = {"python": 250, "torch": 70, "jax": 200, "tensorflow": 120, "waiting": 120}  # about three seconds
ROUNDS, UNITS, MORE_UNITS = 3, 5, 6
MOST_FALSE, LEAST_TRIPPED = 1 / 20, 9 / 10
GATED = str(Path(__file__).with_name("gated.py"))
LOADS = {(False, False): "Neither", (False, True): "The run", (True, False): "The base", (True, True): "Both"}


class Trial(NamedTuple):
    job: str
    loaded: tuple[bool, bool]  # the base, and the run
    is_slower: bool
    verdict: str
    tripped: bool
    warned: bool  # that the gate could not judge
    ratio: float
    measured: float


@contextlib.contextmanager
def competing_load() -> Iterator[None]:
    busy = [sys.executable, "-S", "-c", f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(10**5))"]
    processes = [subprocess.Popen(busy) for _ in os.sched_getaffinity(0)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def run_jobs(store: str, rounds: int) -> None:
    chance = random.Random(0)
    for number, (job, steps) in itertools.product(range(rounds), STEPS.items()):
        print(f"round {number + 1} of {rounds}: {job}", file=sys.stderr, flush=True)
        for units, loaded in chance.sample(list(itertools.product((UNITS, MORE_UNITS), (False, True))), 4):
            flags = ["--store", store, "--name", job, "--run-id", f"{job}-{number}-{units}-{int(loaded)}"]
            with competing_load() if loaded else contextlib.nullcontext():
                output(*MLDIAG, "run", *flags, "--", sys.executable, GATED, job, str(units), str(steps))


def trials_in(store: str) -> Iterator[Trial]:
    runs = sorted(mldiag.open_store(store).runs(), key=lambda run: run.started_at)
    settings, margins = load_settings({"store": store}), parse_margins("10%")
    for pair in itertools.combinations([run for run in runs if run.state == "succeeded"], 2):
        base, run = sorted(pair, key=lambda each: plan_of(each)[0])
        if base.name == run.name:
            units, loaded = zip(plan_of(base), plan_of(run), strict=True)
            judged = Baselines(run, settings).judge(base, margins)
            found = judged.comparison
            ratios = (found.step_time_ratio or 0.0, found.measured_ratio or 0.0)
            gate = (not judged.passed, bool(judged.unjudged))
            yield Trial(run.name, loaded, units[0] != units[1], found.verdict, *gate, *ratios)


def plan_of(run: Run) -> tuple[int, bool]:
    """Returns the units of work in a run's step, and whether it had a competing load."""
    units, loaded = run.id.split("-")[2:]
    return int(units), loaded == "1"


def row(title: str, trials: Sequence[Trial]) -> tuple[float, float]:
    """Prints a row, and returns the shares of false verdicts and of slowdowns that trip the gate."""

    def spread(values: Sequence[float]) -> str:
        return f"{min(values, default=0):.2f} to {max(values, default=0):.2f}"

    same, slower = ([each for each in trials if each.is_slower == wanted] for wanted in (False, True))
    called = sum(each.verdict in ("slower", "faster") for each in same)
    false = sum(each.tripped or each.verdict in ("slower", "faster") for each in same)
    unjudged = sum(not each.tripped and each.verdict not in ("slower", "faster", "same") for each in same)
    tripped = sum(each.tripped for each in slower)
    silent = sum(not (each.tripped or each.warned) for each in slower)
    cells = [f"{called} of {len(same)}", str(false), str(unjudged), spread([each.measured for each in same])]
    cells += [spread([each.ratio for each in same]), f"{tripped} of {len(slower)}", str(silent)]
    print(f"| {title} | {' | '.join(cells)} |")
    return false / max(1, len(same)), tripped / max(1, len(slower))


def report(trials: Sequence[Trial]) -> bool:
    def head(first: str) -> None:
        print(
            f"\n| {first} | Identical: called slower or faster | That, or trips the gate | Not judged "
            "| Ratios as measured | Without the machine's share | 20% slower: trips a 10% gate "
            "| Passes with no warning |\n| --- |" + " ---: |" * 7
        )

    head("Job")
    for job in STEPS:
        row(job, [each for each in trials if each.job == job])
    head("Under load")
    for loaded, title in LOADS.items():
        row(title, [each for each in trials if each.loaded == loaded])
    shares = {
        "without a competing load": row(
            "All without load", [each for each in trials if not any(each.loaded)]
        ),
        "with a competing load": row("All with load", [each for each in trials if any(each.loaded)]),
    }
    verdicts = []
    for text, (false, tripped) in shares.items():
        verdicts += [
            verdict(
                false <= MOST_FALSE,
                f"{text}, identical runs are called slower or faster, or trip the gate, at most 1 time in 20",
            ),
            verdict(
                tripped >= LEAST_TRIPPED, f"{text}, a 20% slowdown trips a 10% gate at least 9 times in 10"
            ),
        ]
    return all(verdicts)


def main() -> bool:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gate", description=__doc__)
    parser.add_argument("--rounds", type=int, default=ROUNDS, help="default: %(default)s")
    parser.add_argument("--keep", type=os.path.abspath, metavar="STORE", help="a new folder for the runs")
    parser.add_argument("--judge", type=os.path.abspath, metavar="STORE", help="only compare kept runs")
    given = parser.parse_args()
    if given.keep and os.path.exists(given.keep):
        parser.error(f"{given.keep} exists. Name a new folder, or use --judge.")
    with workplace() as folder:
        store = given.judge or given.keep or str(folder / "store")
        if not given.judge:
            run_jobs(store, given.rounds)
        return report(list(trials_in(store)))


if __name__ == "__main__":
    sys.exit(not main())
