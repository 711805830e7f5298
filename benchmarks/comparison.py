"""Measures whether a comparison names a planted cause first, and how often the gate is right.

Each trial is a new run of a real loop under ``mldiag run``, against a healthy run of the same round.
benchmarks/gate.py checks the gate's targets on consecutive runs.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.profiling import MLDIAG, verdict, workplace
from mldiag.viewers.ports import free_port

FRAMEWORKS = ("jax", "torch", "tensorflow")
ROUNDS, STEPS, PROFILE = 10, 250, "100-119"
CAUSES = {
    "operation": "A slower operation: a sort is added",
    "input": "A slow data loader",
    "compile": "Recompilation: a new batch shape every 25 steps",
    "slow_rank": "One slow rank of two",
    "restart": "A restart from an old checkpoint",
}
GATED = {
    "a_fifth_slower": "20% slower, by turns",
    "none": "Identical, by turns",
    "a_fifth_slower, apart": "20% slower, one after the other",
    "none, apart": "Identical, one after the other",
}
SORTS = ("sort", "topk")  # TensorFlow sorts with TopKV2
PLANTED = str(Path(__file__).with_name("planted.py"))
_numbers = itertools.count()


class Trial(NamedTuple):
    comparison: dict[str, Any]
    tripped: bool  # a 10% gate


def command(framework: str, cause: str, *variables: str, ranks: int = 1) -> tuple[str, list[str]]:
    """Returns a new run's id, and the command that starts it."""
    run_id, python = f"run-{next(_numbers)}", [sys.executable]
    if ranks > 1:
        place = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
        python += ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *place]
    flags = ["--run-id", run_id, "--profile", PROFILE, "--profile-ranks", "all"]
    job = [*python, PLANTED, framework, cause, str(STEPS)]
    return run_id, ["env", *variables, *MLDIAG, "run", *flags, "--", *job]


def call(words: list[str], fails: bool = False) -> None:
    done = subprocess.run(words, capture_output=True, text=True, timeout=600)
    if bool(done.returncode) != fails:
        raise SystemExit(f"error: a job ended with {done.returncode}\n{done.stderr}")


def train(framework: str, cause: str, ranks: int = 1) -> str:
    run_id, words = command(framework, cause, ranks=ranks)
    if cause == "restart":
        call(words, fails=True)
    call(words)
    return run_id


def train_by_turns(framework: str, causes: Sequence[str], *variables: str) -> list[str]:
    """Lets the runs train in turns, so that changes in the machine's speed affect them all alike."""
    with tempfile.TemporaryDirectory() as folder:
        pipes = [f"{folder}/{number}" for number in range(len(causes))]
        for pipe in pipes:
            os.mkfifo(pipe)
        runs = [
            command(framework, cause, f"PLANTED_TURNS={own}{os.pathsep}{following}", *variables)
            for cause, own, following in zip(causes, pipes, [*pipes[1:], pipes[0]], strict=True)
        ]
        with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(runs)) as pool:
            # A pipe keeps its byte only while it is open.
            first, *_ = [stack.enter_context(open(pipe, "r+b", buffering=0)) for pipe in pipes]
            first.write(b".")
            list(pool.map(call, [words for _, words in runs]))
    return [run_id for run_id, _ in runs]


def compare(base: str, run: str) -> Trial:
    words = [*MLDIAG, "compare", base, run, "--fail-if-slower", "10%", "--json"]
    done = subprocess.run(words, capture_output=True, text=True)
    return Trial(json.loads(done.stdout), done.returncode == 1)


def comes_first(cause: str, comparison: dict[str, Any]) -> bool:
    first = next(iter(comparison["causes"]), {"kind": None})
    if first["kind"] != cause:
        return False
    if cause == "operation":
        return any(word in first["name"].lower() for word in SORTS)
    return cause != "slow_rank" or first["name"] == "1"


def play_round(framework: str) -> Iterator[tuple[str, Trial]]:
    """Runs one round of trials. Only PyTorch has the trials for compilation and for several ranks."""
    planted = ["none", "none", "a_fifth_slower", "operation", "input", *["compile"] * (framework != "torch")]
    base, *runs = train_by_turns(framework, ["none", *planted])
    for cause, run in zip(planted, runs, strict=True):
        yield cause, compare(base, run)
    if framework == "torch":
        yield "compile", compare(*train_by_turns(framework, ["none", "compile"], "PLANTED_COMPILE=1"))
    yield "slow_rank", compare(train("torch", "none", ranks=2), train("torch", "slow_rank", ranks=2))
    slower, base, same, restarted = (
        train(framework, c) for c in ("a_fifth_slower", "none", "none", "restart")
    )
    yield "a_fifth_slower, apart", compare(base, slower)
    yield "none, apart", compare(base, same)
    yield "restart", compare(same, restarted)


def causes(trials: dict[str, list[Trial]]) -> bool:
    named = {cause: sum(comes_first(cause, each.comparison) for each in trials[cause]) for cause in CAUSES}
    print("| Planted cause | Comes first |\n| --- | ---: |")
    print(*(f"| {CAUSES[cause]} | {count} of {ROUNDS} |" for cause, count in named.items()), sep="\n")
    return verdict(min(named.values()) >= 0.9 * ROUNDS, "each planted cause comes first in 9 of 10 trials")


def gate(trials: dict[str, list[Trial]]) -> bool:
    print("| Against a healthy run | Trips a 10% gate | Ratios |\n| --- | ---: | ---: |")
    shares = {}
    for cause, title in GATED.items():
        found = trials[cause]
        ratios = sorted(each.comparison["step_time_ratio"] for each in found)
        trips = sum(each.tripped for each in found)
        shares[cause] = trips / len(found)
        print(f"| {title} | {trips} of {len(found)} | {ratios[0]:.2f} to {ratios[-1]:.2f} |")
    return all(
        [
            verdict(
                shares["a_fifth_slower"] >= 0.9, "by turns, a 20% slowdown trips the gate in 9 of 10 trials"
            ),
            verdict(shares["none"] <= 0.05, "by turns, identical runs trip it in at most 1 of 20"),
        ]
    )


def main() -> bool:
    trials = collections.defaultdict(list)
    for framework in itertools.islice(itertools.cycle(FRAMEWORKS), ROUNDS):
        for cause, trial in play_round(framework):
            told = f"{trial.comparison['summary']}{' (trips)' * trial.tripped}"
            print(f"{framework}'s round, {cause}: {told}", file=sys.stderr, flush=True)
            trials[cause].append(trial)
    return all([causes(trials), gate(trials)])


if __name__ == "__main__":
    with workplace():
        sys.exit(not main())
