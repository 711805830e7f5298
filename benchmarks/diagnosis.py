"""Measures the time and memory of ``mldiag diagnose`` on 1 GB. It exits 1 if the target is missed."""

from __future__ import annotations

import gzip
import json
import os
import random
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics

from benchmarks.profiling import MLDIAG, verdict, workplace

SIZE, TARGET = 1_000_000_000, 50.0
CAUSE = "[rank5]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.\n"
EFFECT = (
    "[rank{}]:[E1225 03:13:58.{} ProcessGroupNCCL.cpp:616] Watchdog caught collective operation timeout\n"
)
WORDS = re.findall(r"[a-z]+", " ".join(topics.values()))  # Python's manual
chance = random.Random(0)


def steps(step: int) -> str:
    figures = (
        f"loss {chance.random():.5f} | lr {chance.random() / 1000:.3e} | {chance.randrange(99999)} tokens/s"
    )
    return f"[rank{step % 8}]: 2026-12-25 03:{step % 60:02}:00,123 INFO trainer: step {step} | {figures}\n"


def coloured_bars(step: int) -> str:
    done = step % 1000
    bar = "█" * (done // 50)
    return f"\r\x1b[32mEpoch {step // 1000}\x1b[0m: {done // 10}%|{bar:<20}| {done}/1000 [01:22<21:24]"


def json_with_warnings(step: int) -> str:
    text = (
        "upload failed with 503 Service Unavailable, retrying" if step % 50 == 0 else f"step {step} loss 0.5"
    )
    return (
        json.dumps({"ts": step / 7, "level": "info", "id": f"{chance.getrandbits(64):x}", "msg": text}) + "\n"
    )


def prose(step: int) -> str:
    """Makes the worst kind of log: no two lines are alike, and they contain many of the rules' words."""
    return f"step {step} sample: {' '.join(chance.choices(WORDS, k=20))}\n"


def write(path: Path, line: Callable[[int], str]) -> None:
    """Writes the log. The cause comes 100 MB before its end, followed by the other ranks' timeouts."""
    stretch = "".join(map(line, range(200_000))).encode() + b"\n"
    effects = "".join(EFFECT.format(at % 8, at) for at in range(100_000)).encode()
    with path.open("wb") as file:
        while file.tell() < SIZE * 0.9:
            file.write(stretch)
        file.write(CAUSE.encode())
        while file.tell() < SIZE:
            file.write(effects)


def timed(*command: str) -> tuple[float, float, bytes]:
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        assert process.stdout is not None
        printed, usage = process.stdout.read(), os.wait4(process.pid, 0)[2]
    return time.perf_counter() - began, usage.ru_maxrss / 1024, printed


def measure(name: str, path: Path, size: int) -> float:
    seconds, memory, printed = timed(*MLDIAG, "diagnose", "--log", str(path), "--json")
    if json.loads(printed)["cause"] != "device_oom":
        raise SystemExit(f"error: the verdict on {name} is {printed.decode()}")
    peer = timed(
        "zgrep" if path.suffix == ".gz" else "grep", "-ciE", "error|killed|out of memory", str(path)
    )[0]
    print(f"| {name} | {size / 1e6 / seconds:.0f} | {memory:.0f} | {seconds / peer:.1f} |", flush=True)
    return size / 1e6 / seconds


if __name__ == "__main__":
    print("| A 1 GB log | MB/s | Peak memory, MB | Time ÷ grep's |\n| --- | ---: | ---: | ---: |")
    kinds = {"Steps of eight ranks": steps, "Coloured bars": coloured_bars}
    kinds |= {"JSON lines with ids and warnings": json_with_warnings, "Random prose": prose}
    speeds = []
    with workplace() as folder:
        log = folder / "job.log"
        for name, line in kinds.items():
            write(log, line)
            speeds.append(measure(name, log, log.stat().st_size))
            if line is steps:
                with log.open("rb") as plain, gzip.open(folder / "job.gz", "wb", compresslevel=1) as packed:
                    shutil.copyfileobj(plain, packed)
                speeds.append(measure("The same, gzipped", folder / "job.gz", log.stat().st_size))
    sys.exit(not verdict(min(speeds) >= TARGET, f"a log is read at {TARGET:g} MB/s or more"))
