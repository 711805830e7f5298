"""Runs trials. Their scripts start together, to share the time of their imports, and train one by one."""

from __future__ import annotations

import contextlib
import json
import math
import os
import shutil
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks.findings import jax_script, scripts, stopwatch, tensorflow_script, torch_script
from benchmarks.findings.cpu_limit import cpu_limit
from benchmarks.findings.score import Outcome
from benchmarks.findings.trials import Trial
from benchmarks.profiling import MLDIAG, output

SECONDS = 4.0
_BASELINE_STEPS = 85
_MOST_DRIFT, _MOST_ATTEMPTS = 0.15, 3
_HEALTHY_STEP = 0.024  # seconds, about
_LEAST_REPEATS = 3  # of a plant that is not in every step
_TIMEOUT_SECONDS = 300
_PARTS = {
    "torch": torch_script.parts,
    "torchrun": torch_script.parts,
    "jax": jax_script.parts,
    "keras": tensorflow_script.fit_parts,
    "tensorflow": tensorflow_script.tape_parts,
}


class Job:
    """A started script, which trains when it gets its options."""

    def __init__(self, process: subprocess.Popen[bytes], folder: Path, ranks: int) -> None:
        self._process, self._folder, self._ranks = process, folder, ranks

    def wait_until_ready(self) -> None:
        self._wait_for(lambda: len(list(self._folder.glob("ready.*"))) == self._ranks)

    def train(self, steps: int, amount: int = 0, every: int = 0, baseline: bool = False) -> dict[str, float]:
        """Returns the script's own timing."""
        options = {"steps": steps, "amount": amount, "every": every, "baseline": baseline}
        stopwatch.write_whole(self._folder / stopwatch.OPTIONS, options)
        self._wait_for((self._folder / stopwatch.TIMING).exists)
        return json.loads((self._folder / stopwatch.TIMING).read_text())

    def release(self) -> None:
        """Lets a script exit that has trained as a baseline."""
        (self._folder / stopwatch.OPTIONS).rename(self._folder / "options.used.json")

    def wait_for_exit(self) -> None:
        self._wait_for(lambda: self._process.poll() == 0)

    def findings(self) -> list[dict[str, Any]]:
        self.wait_for_exit()
        command = ["env", f"MLDIAG_STORE={self._folder}/store", *MLDIAG, "explain", "latest", "--json"]
        answer = output(*command)
        (self._folder / "explain.json").write_text(answer)
        # Without this, a run that was never measured would pass for a healthy one.
        return json.loads(answer)["findings"] if json.loads(answer)["step"] else [{"kind": "not measured"}]

    def _wait_for(self, condition: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while True:
            ended = self._process.poll() is not None
            if condition():
                return
            if ended or time.monotonic() > deadline:
                log = (self._folder / "output.log").read_text(errors="replace")[-3000:]
                raise SystemExit(f"error: {self._folder} {'failed' if ended else 'hangs'}\n{log}")
            time.sleep(0.05)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def _started(trial: Trial, folder: Path, wrapper: Sequence[str]) -> Iterator[Job]:
    for name, source in scripts.files(trial, _PARTS[trial.framework](trial)).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(source)
    shutil.copy(stopwatch.__file__, folder)
    launcher, ranks = [], 1
    if trial.framework == "torchrun":
        address = ["--master-addr=127.0.0.1", f"--master-port={_free_port()}"]
        launcher, ranks = ["-m", "torch.distributed.run", "--nproc-per-node=2", *address], 2
    command = [*wrapper, sys.executable, *launcher, "train.py"]
    environment = {**os.environ, "MLDIAG_STORE": f"{folder}/store", "GLOO_SOCKET_IFNAME": "lo"}
    with (folder / "output.log").open("wb") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        with subprocess.Popen(command, cwd=folder, env=environment, **streams) as process:
            try:
                yield Job(process, folder, ranks)
            finally:
                process.terminate()


def _folder(root: Path, trial: Trial) -> Path:
    return root / trial.name.replace(" ", "-")


def plant_options(trial: Trial, step: float, unit: float | None) -> dict[str, int]:
    """Sizes a plant to take its share, given the seconds of a healthy step and of one unit of the plant."""
    slow_step = step / (1 - trial.share)
    steps = round(SECONDS / slow_step)
    if unit is None:
        return {"steps": stopwatch.WARM_UP_STEPS + steps}
    seconds = slow_step * max(1, trial.workers) if trial.overlaps else slow_step - step
    every = trial.every or max(1, round(unit / seconds))
    amount = max(1, round(seconds * every / trial.calls_a_step / unit))
    repeats = max(_LEAST_REPEATS, math.ceil((stopwatch.WARM_UP_STEPS + steps) / every))
    return {"steps": every * repeats, "amount": amount, "every": every}


def run_planted(trial: Trial, root: Path) -> Outcome:
    """Runs a trial until the machine has kept its speed throughout, whatever mldiag has found."""
    for number in range(1, _MOST_ATTEMPTS + 1):
        outcome, drift = _attempt(trial, _folder(root, trial) / str(number))
        if drift <= _MOST_DRIFT:
            break
        print(f"{trial.name}: the speed without the plant changed by {drift:.0%} meanwhile", flush=True)
    return outcome


def _attempt(trial: Trial, folder: Path) -> tuple[Outcome, float]:
    """Runs a script with its plant under mldiag, between two runs without. Also returns how those differ."""
    with contextlib.ExitStack() as stack:
        limit = stack.enter_context(cpu_limit(1 - trial.share)) if trial.kind == "throttled" else []
        without = [stack.enter_context(_started(trial, folder / name, [])) for name in ("before", "after")]
        planted = stack.enter_context(_started(trial, folder / "with", [*limit, *MLDIAG, "run", "--"]))
        for job in (*without, planted):
            job.wait_until_ready()
        before = without[0].train(_BASELINE_STEPS, baseline=True)
        timing = planted.train(**plant_options(trial, before["step"], before["unit"]))
        planted.wait_for_exit()
        steps = before["step"], without[1].train(_BASELINE_STEPS, baseline=True)["step"]
        for job in without:
            job.release()
        findings = planted.findings()
        for job in without:
            job.wait_for_exit()
    return Outcome(trial, findings, timing["step"], statistics.fmean(steps)), max(steps) / min(steps) - 1


def run_healthy(trials: Sequence[Trial], root: Path) -> list[Outcome]:
    with contextlib.ExitStack() as stack:
        wrapper = [*MLDIAG, "run", "--"]
        jobs = [stack.enter_context(_started(trial, _folder(root, trial), wrapper)) for trial in trials]
        steps = []
        for job in jobs:
            job.wait_until_ready()
        for job in jobs:
            steps.append(job.train(round(SECONDS / _HEALTHY_STEP))["step"])
            job.wait_for_exit()
        return [Outcome(t, job.findings(), step) for t, job, step in zip(trials, jobs, steps, strict=True)]
