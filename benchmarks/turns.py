"""Compares copies of a training loop that take turns, so that a change in the machine's speed hits all."""

from __future__ import annotations

import contextlib
import os
import select
import statistics
import subprocess
import textwrap
from collections.abc import Iterator, Sequence

_QUIET = {
    "OMP_NUM_THREADS": "1",
    "WANDB_MODE": "disabled",
    "WANDB_ERROR_REPORTING": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "1",
}
_LOOP = """
import itertools, os, sys, time
{setup}
counter = itertools.count()
for line in sys.stdin:
    began = time.perf_counter()
    for step in itertools.islice(counter, int(line)):
{step}
    with open(sys.argv[1], "w") as answers:
        print(os.getpid(), (time.perf_counter() - began) / max(1, int(line)), file=answers)
"""


def loop_source(setup: str, step: str) -> str:
    """Returns a script that makes as many steps as each line of its input asks for."""
    return _LOOP.format(setup=setup, step=textwrap.indent(step, " " * 8))


class Script:
    """A running script, which makes steps when it is asked to."""

    def __init__(self, process: subprocess.Popen[str], answers: int) -> None:
        self.process, self._answers = process, answers
        self.training_pid = 0  # known after the first answer; a wrapper's own is process.pid

    def seconds_a_step(self, steps: int) -> float:
        print(steps, file=self.process.stdin, flush=True)
        while not select.select([self._answers], [], [], 5)[0]:
            if self.process.poll() is not None:
                raise SystemExit(f"error: {self.process.args} ended with status {self.process.returncode}")
        pid, seconds = os.read(self._answers, 256).split()
        self.training_pid = int(pid)
        return float(seconds)


@contextlib.contextmanager
def started(command: list[str], name: str) -> Iterator[Script]:
    """Starts a script. Its output goes to a pipe that another process empties, as under an orchestrator."""
    os.mkfifo(name)
    with (
        open(name, "r+b", buffering=0) as answers,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as reader,
    ):
        pipes = {"stdin": subprocess.PIPE, "stdout": reader.stdin, "stderr": reader.stdin}
        with subprocess.Popen([*command, name], env={**os.environ, **_QUIET}, text=True, **pipes) as process:
            yield Script(process, answers.fileno())


def in_order(scripts: Sequence[Script], number: int) -> Sequence[Script]:
    """Returns the order of a round, in which each script has each place equally often."""
    first = number % len(scripts)
    return [*scripts[first:], *scripts[:first]]


def take_turns(scripts: Sequence[Script], steps: int, number: int) -> dict[Script, float]:
    """Runs the round of this number, and returns the seconds of a step in each script."""
    return {script: script.seconds_a_step(steps) for script in in_order(scripts, number)}


def percent_slower(seconds: float, bare: float) -> float:
    return 100 * (seconds / bare - 1)


def interval(values: Sequence[float]) -> tuple[float, float]:
    """Returns the mean, and half the width of its 95% interval."""
    freedom = len(values) - 1
    students_t = 1.96 + 2.37 / freedom + 3.3 / freedom**2  # within 1% from five values on
    return statistics.mean(values), students_t * statistics.stdev(values) / len(values) ** 0.5
