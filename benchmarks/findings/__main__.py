"""Runs training scripts with planted causes of slowness, and healthy ones, and scores their findings.

It needs the frameworks, so it runs in .venv. It exits 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.findings.cpu_limit import NoCgroupError
from benchmarks.findings.running import run_healthy, run_planted
from benchmarks.findings.score import Outcome, report
from benchmarks.findings.trials import HEALTHY, Trial, draw
from benchmarks.profiling import workplace
from benchmarks.sandbox import leave_network


def outcomes_of(trials: list[Trial], root: Path) -> Iterator[Outcome]:
    for trial in trials:
        if trial.kind != HEALTHY:
            try:
                yield run_planted(trial, root)
            except NoCgroupError:
                print(f"{trial.name}: skipped, because no cgroup with a CPU limit can be made")
    healthy = [trial for trial in trials if trial.kind == HEALTHY]
    for first in range(0, len(healthy), 2):
        yield from run_healthy(healthy[first : first + 2], root)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.findings", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="another seed gives other trials")
    parser.add_argument("--trials", type=int, default=50, help="of which three in five have a plant")
    parser.add_argument(
        "--only",
        nargs="+",
        metavar="WORDS",
        help="run the trials whose name has all the words of one of these, as in: 07 jax,input healthy",
    )
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the scripts and stores in this folder")
    options = parser.parse_args()
    planted = round(options.trials * 0.6)
    trials = [
        trial
        for trial in draw(options.seed, planted, options.trials - planted)
        if any(set(words.split(",")) <= set(trial.name.split()) for words in options.only or [trial.kind])
    ]
    if not trials:
        parser.error("no trial matches")
    leave_network()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])  # the models are sized for two cores
    kept = None
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
        kept = Path(tempfile.mkdtemp(prefix=f"seed-{options.seed}-", dir=options.keep)).resolve()
        print(f"The scripts and stores are kept in {kept}.")
    outcomes = []
    with workplace() as folder:
        for outcome in outcomes_of(trials, kept or folder):
            print(outcome.line(), flush=True)
            outcomes.append(outcome)
    sys.exit(not report(outcomes))


if __name__ == "__main__":
    main()
