"""Measures what all that is on by default adds to a 20 ms step, beside TraceML in the same run.

Copies of a loop take turns. It runs in .venv, and finds TraceML in .venv-bench. It exits 1 if a target is
missed.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import statistics
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks import cost_loops
from benchmarks.profiling import MLDIAG, output, verdict, workplace
from benchmarks.sandbox import leave_network
from benchmarks.turns import Script, in_order, interval, percent_slower, started

STEP = 0.02
TARGET = 1.0  # percent
STEPS_IN_A_TURN, WARM_UP_STEPS = 5, 3
FIRST_SECONDS, STEADY_FROM = 5.0, 15.0  # after the first steps
BARE, OURS, PEER = "bare", "mldiag", "TraceML"
_PEERS = Path(__file__).resolve().parent.parent / ".venv-bench/bin"

Round = dict[str, float]  # the seconds of a step, by tool


@dataclass
class Rounds:
    """The rounds of all starts of one framework's loops."""

    first: list[Round] = field(default_factory=list)
    steady: list[Round] = field(default_factory=list)


def commands(framework: str) -> dict[str, list[str]]:
    # All copies of a loop run in one environment.
    python = str(_PEERS / "python") if framework == "PyTorch" else sys.executable
    tools = {BARE: [python, "train.py"], OURS: [python, "-m", "mldiag", "run", "--", python, "train.py"]}
    if framework == "PyTorch":
        tools[PEER] = [str(_PEERS / "traceml"), "run", "traced.py", "--args"]
    return tools


def pin(process: psutil.Process, cpus: set[int]) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for thread in process.threads():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, cpus)


def turn(script: Script, own: set[int], others: set[int]) -> float:
    """Gives a script a core of its own for a turn, which its background threads share with its loop.

    The waiting scripts stay on the other cores. Stopping them would move their timers' work into their turns.
    """
    process = psutil.Process(script.training_pid)
    pin(process, own)
    try:
        return script.seconds_a_step(STEPS_IN_A_TURN)
    finally:
        pin(process, others)


def calibrate(framework: str) -> int:
    """Returns the rounds of the filler with which a bare step takes 20 ms."""
    a_round = cost_loops.seconds_a_round()
    rounds = round(0.8 * STEP / a_round)
    with workplace():
        Path("train.py").write_text(cost_loops.source(framework, rounds))
        with started(commands(framework)[BARE], BARE) as bare:
            step = min(bare.seconds_a_step(STEPS_IN_A_TURN) for _ in range(10))
    return max(0, rounds + round((STEP - step) / a_round))


def measure(framework: str, filler: int, seconds: float, rounds: Rounds) -> None:
    """Starts each copy of a loop, and adds their rounds of so many seconds."""
    Path("train.py").write_text(cost_loops.source(framework, filler))
    Path("traced.py").write_text(cost_loops.source(framework, filler, traceml=True))
    cpus = os.sched_getaffinity(0)
    own, others = {max(cpus)}, cpus - {max(cpus)}
    with contextlib.ExitStack() as stack:
        tools = {stack.enter_context(started(line, tool)): tool for tool, line in commands(framework).items()}
        for steps in (0, WARM_UP_STEPS):  # no steps, at first, so that all have finished their imports
            for script in tools:
                script.seconds_a_step(steps)
        stack.callback(os.sched_setaffinity, 0, cpus)
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            pin(process, others)
        began, number = time.monotonic(), 0
        while (elapsed := time.monotonic() - began) < seconds:
            timed = {tools[script]: turn(script, own, others) for script in in_order(list(tools), number)}
            number += 1
            if elapsed < FIRST_SECONDS:
                rounds.first.append(timed)
            elif elapsed >= STEADY_FROM:
                rounds.steady.append(timed)
        for process in psutil.Process().children(recursive=True):
            pin(process, cpus)
    check_that_they_measured(PEER in tools.values())


def check_that_they_measured(peer: bool) -> None:
    """A tool that failed quietly would cost nothing."""
    if not json.loads(output(*MLDIAG, "explain", "latest", "--json"))["step"]:
        raise SystemExit("error: mldiag did not split the step into parts")
    if peer and not any("Forward" in path.read_text() for path in Path("logs").glob("*/final_summary.txt")):
        raise SystemExit("error: TraceML did not split the step into parts")


def slower(rounds: list[Round], tool: str, than: str = BARE) -> tuple[float, float]:
    """Returns the percent by which a tool's steps are slower, and half the width of its 95% interval."""
    # Over the mean step: a mean of each round's own ratio would grow with the noise.
    step = statistics.mean(each[than] for each in rounds)
    return interval([percent_slower(step + each[tool] - each[than], step) for each in rounds])


def print_rows(framework: str, rounds: Rounds) -> None:
    step = 1000 * statistics.mean(each[BARE] for each in rounds.steady)
    pairs = [(OURS, BARE), (PEER, BARE), (PEER, OURS)] if PEER in rounds.steady[0] else [(OURS, BARE)]
    for tool, than in pairs:
        cells = [
            "{:+.2f}% ± {:.2f}".format(*slower(each, tool, than)) for each in (rounds.first, rounds.steady)
        ]
        print(f"| {framework} | {step:.1f} | {tool} over {than} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.cost", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(cost_loops.LOOPS), default=list(cost_loops.LOOPS))
    parser.add_argument("--starts", type=int, default=3, help="of each loop")
    parser.add_argument("--seconds", type=float, default=27, help="of turns after each start")
    options = parser.parse_args()
    if options.starts < 1 or options.seconds < STEADY_FROM + 3:
        parser.error(f"it needs a start, and {STEADY_FROM + 3:g} seconds to reach the steady state")
    if len(os.sched_getaffinity(0)) < 2:
        parser.error("it needs two cores")
    if not leave_network():
        print("No network namespace can be made here, so the tools can reach the network.")
    print(f"| Loop | Bare step, ms | Slower | First {FIRST_SECONDS:g} s | From {STEADY_FROM:g} s on |")
    print("| --- | ---: | --- | ---: | ---: |")
    steady = {}
    for framework in options.only:
        filler, rounds = calibrate(framework), Rounds()
        for _ in range(options.starts):
            with workplace():
                measure(framework, filler, options.seconds, rounds)
        print_rows(framework, rounds)
        steady[framework] = rounds.steady
    cheap = all(slower(each, OURS)[0] <= TARGET for each in steady.values())
    verdicts = [verdict(cheap, f"in the steady state, mldiag adds at most {TARGET:g}% to a step")]
    if "PyTorch" in steady:
        verdicts.append(verdict(slower(steady["PyTorch"], PEER, OURS)[0] > 0, "it adds less than TraceML"))
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
