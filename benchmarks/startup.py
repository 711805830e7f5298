"""Measures how long Python takes to start and exit inside a run, against the same interpreter outside one.

The interpreter is an empty virtual environment's, because the ``.pth`` files of a full one slow the bare case
and flatter the ratio. Bare and attached starts take turns. It exits 1 if a target is missed.
"""

from __future__ import annotations

import json
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median

import mldiag
from benchmarks.profiling import MLDIAG, verdict, workplace

ROUNDS, TARGET = 100, 2.0
# It runs as the job. A bare child gets the job's environment without the two variables that mldiag added.
_JOB = """
import json, multiprocessing, os, subprocess, sys, time

def command(code):
    return lambda: subprocess.run([sys.executable, "-c", code], check=True)

def worker():
    process = multiprocessing.get_context("spawn").Process(target=int)
    process.start()
    process.join()
    assert process.exitcode == 0

if __name__ == "__main__":
    added = {name: os.environ[name] for name in ("PYTHONPATH", "MLDIAG_RUN_SPOOL")}
    command("import argparse, sys; argparse.ArgumentParser(); assert sys.modules['mldiag.probe.current']")()
    cases = {
        "`python -c pass`": command("pass"),
        "A spawned `multiprocessing` worker": worker,
        "A script that imports argparse, json and logging": command("import argparse, json, logging"),
    }
    times = {name: ([], []) for name in cases}
    for turn in range(2 * int(sys.argv[1])):
        is_attached = turn % 4 in (1, 2)  # so that neither always goes first
        for name in added:
            os.environ.pop(name, None)
        os.environ.update(added if is_attached else {})
        for name, start in cases.items():
            began = time.perf_counter()
            start()
            times[name][is_attached].append(time.perf_counter() - began)
    with open("times.json", "w") as file:
        json.dump(times, file)
"""


def measure(python: str, has_bytecode: bool) -> dict[str, tuple[float, float]]:
    """Returns the median seconds of each case, bare and attached."""
    with workplace() as folder:
        subprocess.run([python, "-m", "venv", "--without-pip", "empty"], check=True)
        (folder / "job.py").write_text(_JOB)
        # A secret, since few real environments have none.
        command = ["env", "HF_TOKEN=hf_0000aaaa1111bbbb", "empty/bin/python", "job.py", str(ROUNDS)]
        wrapper = MLDIAG
        if not has_bytecode:  # the copy in the working folder is the one that runs
            package = Path(mldiag.__file__).parent
            shutil.copytree(package, folder / "mldiag", ignore=shutil.ignore_patterns("__pycache__"))
            wrapper = ["env", "PYTHONDONTWRITEBYTECODE=1", *MLDIAG]
        subprocess.run([*wrapper, "run", "--", *command], check=True, capture_output=True)
        times = json.loads((folder / "times.json").read_text())
    return {name: (median(bare), median(attached)) for name, (bare, attached) in times.items()}


def main() -> None:
    python = sys.argv[1] if len(sys.argv) > 1 else sys.executable
    version = subprocess.run([python, "-V"], check=True, capture_output=True, text=True).stdout.strip()
    usual, uncompiled = measure(python, has_bytecode=True), measure(python, has_bytecode=False)
    print(f"\n{version}, from start to exit, median of {ROUNDS}.\n")
    print("| Process | Bare, ms | Attached, ms | Ratio | Ratio if mldiag has no `.pyc` files |")
    print("|---|---|---|---|---|")
    for name, (bare, attached) in usual.items():
        slow = uncompiled[name][1] / uncompiled[name][0]
        print(f"| {name} | {bare * 1e3:.1f} | {attached * 1e3:.1f} | {attached / bare:.2f} | {slow:.2f} |")
    met = all(attached <= TARGET * bare for bare, attached in usual.values())
    sys.exit(not verdict(met, f"an attached interpreter takes at most {TARGET:g} times the bare time"))


if __name__ == "__main__":
    main()
