"""Measures how long ``mldiag serve`` and ``mlflow ui`` take from their start to listing one run."""

from __future__ import annotations

import json
import os
import signal
import statistics
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

from benchmarks.sandbox import Sandbox, sandbox
from benchmarks.tools import OURS, TOOLS
from benchmarks.workload import BenchmarkError
from mldiag.viewers.ports import free_port

_WITH_THE_CONSOLE = Path(__file__).parent.parent / ".venv/bin/python"
_COMMANDS = {
    "mldiag serve": (OURS, [str(_WITH_THE_CONSOLE), "-m", "mldiag", "serve", "--store", "store"]),
    "mlflow ui": (
        TOOLS["MLflow"],
        [sys.executable, "-m", "mlflow", "ui", "--backend-store-uri", "sqlite:///mlflow.db"],
    ),
}
_QUESTIONS = {
    "mldiag serve": ("/api/v1/runs", None),
    "mlflow ui": ("/api/2.0/mlflow/runs/search", b'{"experiment_ids": ["0"]}'),
}
_PATIENCE = 180


def measure(rounds: int) -> dict[str, float]:
    seconds: dict[str, list[float]] = {name: [] for name in _COMMANDS}
    for _ in range(1 + rounds):  # the first may have to compile what it imports
        for name, (tool, command) in _COMMANDS.items():
            with sandbox(tool) as box:
                box.work("train", steps=10, period=0, killed=False)
                seconds[name].append(_until_data(box, command, *_QUESTIONS[name]))
    return {name: statistics.median(each[1:]) for name, each in seconds.items()}


def _until_data(box: Sandbox, command: list[str], path: str, body: bytes | None) -> float:
    port = free_port()
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}{path}", body, {"Content-Type": "application/json"}
    )
    opener, start = urllib.request.build_opener(urllib.request.ProxyHandler({})), time.perf_counter()
    environment = {**box.environment, "PATH": f"{Path(command[0]).parent}:{box.environment['PATH']}"}
    server = subprocess.Popen(
        [*command, "--host", "127.0.0.1", "--port", str(port)],
        cwd=box.folder,
        env=environment,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        while server.poll() is None and time.perf_counter() < start + _PATIENCE:
            try:
                with opener.open(request, timeout=_PATIENCE) as answer:
                    if json.load(answer).get("runs"):
                        return time.perf_counter() - start
            except OSError:
                time.sleep(0.02)
        raise BenchmarkError(f"{' '.join(command[2:4])} showed no run")
    finally:
        if server.poll() is None:
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()
