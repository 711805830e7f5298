"""Measures false alarms on healthy, noisy runs, and how many planted faults are noticed.

Simulated runs go through the agent's own checks on a simulated clock. Real ones run under ``mldiag run``.
"""

from __future__ import annotations

import collections
import math
import random
import subprocess
import sys
from dataclasses import dataclass

import mldiag
from benchmarks.profiling import MLDIAG, verdict, workplace
from mldiag.analysis.diagnosis.measurements import SystemHistory
from mldiag.analysis.health.pace import SpeedMonitor, StallTimer
from mldiag.analysis.health.stragglers import Stragglers
from mldiag.analysis.health.trends import DISK, MEMORY, exhaustion_forecast
from mldiag.model import alerts
from mldiag.store.formats.records import RankSpeed

RUNS, SECONDS, FAULTY_RUNS = 300, 4 * 3600.0, 40
REAL_RUNS, REAL_SECONDS = 6, 150
MOST_FALSE = 0.05  # of runs
GIB = 2.0**30
JOB = """
import random, sys, time, mldiag
from mldiag import metrics
chance, began, held = random.Random(sys.argv[1]), time.time(), []
def evaluate():
    time.sleep(chance.uniform(2, 8))
for step in mldiag.steps(range(10**9)):
    sum(range(int(1e5 * chance.lognormvariate(0, 0.3))))
    time.sleep(0.04 * chance.lognormvariate(0, 0.3) + 0.3 * (chance.random() < 0.01))
    held = [*held[-chance.randrange(1, 50):], bytes(1) * 10**6]
    metrics.record({"loss": chance.random(), "best_loss": float("inf")})
    if step % 500 == 499:
        evaluate()
    if time.time() > began + float(sys.argv[2]):
        break
"""


@dataclass
class Machine:
    """Simulates a host's memory (a filling cache, a sawtooth and noise) and its disk (a few checkpoints)."""

    chance: random.Random
    history: SystemHistory

    def __post_init__(self) -> None:
        draw = self.chance.uniform
        self._base, self._cache, self._filling = draw(0.3, 0.6), draw(0, 0.25), draw(30, 1800)
        self.is_full = False
        self._disk, self._kept = draw(0.3, 0.7), self.chance.randint(1, 5)

    def sample(self, at: float, checkpoints: int, fault: str | None, share_of_run: float) -> None:
        cache = self._cache * (1 - math.exp(-at / self._filling))
        used = self._base + cache + 0.05 * (at / 200 % 1) + self.chance.gauss(0, 0.005)
        disk = self._disk + 0.04 * min(checkpoints, self._kept) + at * 1e-7
        used += (share_of_run - 0.5) * (fault == alerts.MEMORY)
        disk = min(1.0, disk + 0.04 * int(40 * (share_of_run - 0.5)) * (fault == alerts.DISK))
        values = {"host/memory_used_bytes": used, "host/memory_total_bytes": 1.0}
        self.is_full = fault is not None and max(used, disk) >= 1
        values |= {"disk/used_bytes": disk, "disk/free_bytes": 1 - disk}
        self.history.add(at, {f"system/{name}": 100 * GIB * value for name, value in values.items()})


def simulate(seed: int, seconds: float = SECONDS, fault: str | None = None) -> set[str]:
    """Returns the kinds of alert that a simulated run raises. Its fault begins halfway."""
    chance = random.Random(seed)
    pace, jitter, drift = 10 ** chance.uniform(-1, 0.7), chance.uniform(0.02, 0.3), chance.uniform(0, 0.04)
    workers, stall = chance.choice([2, 4, 8, 16]), chance.choice([0, 0, 1, 3])
    pause_every, pause, marked = chance.uniform(300, 1800), chance.uniform(5, 50), chance.random() < 0.5
    waiting = chance.uniform(0.1, 0.6)
    speed, silence, stragglers, machine = (
        SpeedMonitor(1.15),
        StallTimer(60, 0),
        Stragglers(),
        Machine(chance, SystemHistory()),
    )
    shares: list[collections.deque[float]] = [collections.deque(maxlen=24) for _ in range(8)]
    raised, now, level, step, pauses, compare_at = set(), 0.0, 0.0, 0, 0, 5.0
    while now < seconds:
        began, rows, faulty = now, [], fault if now > seconds / 2 else None
        while now < began + 5:
            took = pace * (chance.lognormvariate(level, jitter) + stall * (step % workers == 0))
            took = took * (1.25 if faulty == alerts.SLOWDOWN else 1) + 900 * (faulty == alerts.HANG)
            rest = pause * chance.uniform(0.8, 1.2) if now > (pauses + 1) * pause_every else 0.0
            now, step, pauses = now + took + rest, step + 1, pauses + bool(rest)
            rows.append((step, now, took + rest * (not marked)))
            # Judged by its length alone: a real pause would also be excused by its stack.
            raised |= {alerts.HANG} if took + rest > silence.limit() else set()
        steps, times, step_times = zip(*rows, strict=True)
        silence.record_progress(times, now)
        raised |= {alerts.SLOWDOWN} if speed.add(steps, step_times, lambda _: False) else set()
        fading = math.exp((began - now) / 120)
        level = level * fading + chance.gauss(0, drift * math.sqrt(1 - fading**2))
        if machine.is_full:
            break
        machine.sample(now, pauses, faulty, now / seconds)
        for rank, seen in enumerate(shares):
            share = (
                0.02
                if faulty == alerts.STRAGGLER and rank == 3
                else waiting + 0.35 * (faulty == alerts.STRAGGLER)
            )
            seen.append(chance.gauss(share, math.sqrt(share * (1 - share) / 25)))
        if now > compare_at:
            compare_at = now + min(100, max(5, now / 30))
            paces = [RankSpeed(rank, step, speed.step_time, sum(s) / len(s)) for rank, s in enumerate(shares)]
            raised |= {alerts.STRAGGLER} if stragglers.check(paces) else set()
        if now // 30 > began // 30 or now < 300:
            raised |= (
                {alerts.MEMORY} if exhaustion_forecast(machine.history.memory_use(), 0, MEMORY) else set()
            )
            raised |= {alerts.DISK} if exhaustion_forecast(machine.history.space("disk"), 0, DISK) else set()
    return raised


def real_alerts() -> list[str]:
    """Runs the real jobs all at once, so that they compete for the cores, and collects their alerts."""
    with workplace():
        job = [*MLDIAG, "run", "--", sys.executable, "-c", JOB]
        jobs = [
            subprocess.Popen([*job, str(n), str(REAL_SECONDS)], stderr=subprocess.DEVNULL)
            for n in range(REAL_RUNS)
        ]
        if any([job.wait() for job in jobs]):  # noqa: C419
            raise SystemExit("error: a healthy job failed")
        events = [event for run in mldiag.open_store().runs() for event in run.events]
        return [event["message"] for event in events if event["kind"] in alerts.ALERTS]


if __name__ == "__main__":
    healthy = [simulate(seed) for seed in range(RUNS)]
    print(f"| Alert | False, in {RUNS} healthy runs | Planted faults noticed |\n| --- | ---: | ---: |")
    for kind in (alerts.HANG, alerts.STRAGGLER, alerts.SLOWDOWN, alerts.MEMORY, alerts.DISK):
        planted = [kind in simulate(seed, fault=kind) for seed in range(FAULTY_RUNS)]
        noticed = f"{sum(planted)} of {len(planted)}"
        print(f"| {kind} | {sum(kind in raised for raised in healthy)} | {noticed} |", flush=True)
    real = real_alerts()
    print(f"\n{REAL_RUNS} real jobs of {REAL_SECONDS} s raised {len(real)} alerts.", *real, sep="\n")
    share = sum(map(bool, healthy)) / RUNS
    sys.exit(
        not verdict(
            share <= MOST_FALSE, f"at most {MOST_FALSE:.0%} of healthy runs raise an alert ({share:.1%})"
        )
    )
