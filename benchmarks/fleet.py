"""Counts each host's requests to S3 as a run gets more hosts. The agents are real, ten per process."""

from __future__ import annotations

import collections
import contextlib
import json
import math
import multiprocessing
import os
import subprocess
import threading
import time
from collections.abc import Iterator
from multiprocessing.queues import Queue
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any

import s3fs
from aiobotocore.httpsession import AIOHTTPSession

import mldiag
from benchmarks.profiling import verdict
from mldiag.agent.agent import Agent
from mldiag.agent.spool import Spool
from mldiag.job import Job
from mldiag.model.names import USER
from mldiag.model.secrets import Masker
from mldiag.model.spool_files import STACKS_FOLDER, TRAINER_SUFFIX
from mldiag.model.states import Outcome
from mldiag.probe.recording.spool import SpoolWriter
from mldiag.settings import load_settings
from mldiag.store.backends.files import write_bytes
from mldiag.viewers.ports import free_port

MINIO = Path(__file__).parent.parent / ".venv-servers/bin/minio"
HOSTS, ON_PAPER, SETTLING, SECONDS = (20, 200), 10_000, 45, 120
DOLLARS = {"writes and lists": 0.005 / 1000, "reads": 0.0004 / 1000}  # S3 Standard in us-east-1
HOSTS_IN_A_PROCESS, HOSTS_ON_A_CORE, TIMEOUT = 10, 50, 600
NOISE = 1.1  # intervals are jittered
NAMES = tuple(f"metric{number}" for number in range(10))


@contextlib.contextmanager
def bucket() -> Iterator[str]:
    port = free_port()
    os.environ.update(MINIO_ROOT_USER="benchmark", MINIO_ROOT_PASSWORD="benchmark", MINIO_UPDATE="off")
    os.environ.update(AWS_ACCESS_KEY_ID="benchmark", AWS_SECRET_ACCESS_KEY="benchmark", MINIO_BROWSER="off")
    os.environ.update(AWS_ENDPOINT_URL=f"http://127.0.0.1:{port}", AWS_EC2_METADATA_DISABLED="true")
    quiet: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([MINIO, "server", f"--address=127.0.0.1:{port}", "minio"], **quiet) as server:
        try:
            for _ in range(100):
                with contextlib.suppress(Exception):
                    s3fs.S3FileSystem().mkdir("bench")
                    break
                time.sleep(0.2)
            yield "s3://bench/store"
        finally:
            server.kill()


def counted_requests() -> collections.Counter[str]:
    counts: collections.Counter[str] = collections.Counter()
    send = AIOHTTPSession.send

    def counting(session: Any, request: Any) -> Any:
        is_read = request.method in ("GET", "HEAD") and "list-type" not in request.url
        counts["reads" if is_read else "writes and lists"] += 1
        return send(session, request)

    AIOHTTPSession.send = counting
    return counts


def start_host(rank: int, hosts: int) -> tuple[Agent, SpoolWriter]:
    """Starts a real agent for a simulated job, which only writes to the spool."""
    job = Job(load_settings(), "fleet", f"hosts-{hosts}", "1", f"host-{rank}")
    spool = Spool.create(job)
    facts = {"rank": rank, "world": hosts, "ident": None, "thread": None, "dump": None}
    write_bytes(spool.path / STACKS_FOLDER / f"{os.getpid()}{TRAINER_SUFFIX}", json.dumps(facts).encode())
    agent = Agent(job, spool, Masker(), print, os.getpid(), {})
    agent.start(None, ())
    return agent, SpoolWriter(str(spool.path), lambda: rank)


def slow_down(factor: int) -> None:
    """Slows the agents' clocks and timers, so that a small machine can keep up with all hosts."""
    monotonic, wait = time.monotonic, threading.Event.wait
    time.monotonic = lambda: monotonic() / factor
    threading.Event.wait = lambda event, timeout=None: wait(event, timeout and timeout * factor)  # type: ignore[method-assign, assignment]


def train(ranks: range, hosts: int, together: Barrier, results: Queue[collections.Counter[str]]) -> None:
    """Each host makes a step a second, with ten values."""
    slow_down(math.ceil(hosts / HOSTS_ON_A_CORE / (os.cpu_count() or 1)))
    counts, started = counted_requests(), [start_host(rank, hosts) for rank in ranks]
    together.wait()
    began = time.monotonic()
    for step in range(SETTLING + SECONDS):
        if step == SETTLING:
            counts.clear()
        for _, writer in started:
            writer.row(USER, NAMES, (step, time.time(), 1.0, *[1 / (step + 1)] * len(NAMES)))
        threading.Event().wait(max(0.0, began + step + 1 - time.monotonic()))
    results.put(counts.copy())
    together.wait()
    for agent, _ in started:
        agent.finish(Outcome("succeeded", 0))


def a_day_of_one_host(hosts: int) -> dict[str, float]:
    context, firsts = multiprocessing.get_context("spawn"), range(0, hosts, HOSTS_IN_A_PROCESS)
    together, results = context.Barrier(len(firsts), timeout=TIMEOUT), context.Queue()
    shares = (range(first, first + HOSTS_IN_A_PROCESS) for first in firsts)
    workers = [context.Process(target=train, args=(ranks, hosts, together, results)) for ranks in shares]
    for worker in workers:
        worker.start()
    made = sum((results.get(timeout=2 * TIMEOUT) for _ in workers), collections.Counter[str]())
    for worker in workers:
        worker.join()
    run = mldiag.open_store().run(f"hosts-{hosts}")
    if [host.step for host in run.hosts] != [SETTLING + SECONDS - 1] * hosts or run.state != "succeeded":
        raise SystemExit("error: the store lacks some of the hosts' steps")
    return {kind: made[kind] / hosts / SECONDS * 86400 for kind in DOLLARS}


def hosts() -> bool:
    with bucket() as store:
        # Sampling makes no request, and 200 hosts' would not fit on one machine.
        os.environ.update(MLDIAG_STORE=store, MLDIAG_SAMPLE_INTERVAL="60", MLDIAG_EXIT_WAIT="120")
        days = {count: a_day_of_one_host(count) for count in HOSTS}
    few, many = (sum(days[count].values()) for count in HOSTS)
    if many * NOISE < few:
        raise SystemExit(
            f"error: this machine cannot keep pace for {HOSTS[-1]} hosts ({many / few:.2f} times)"
        )
    print(
        "| Hosts | Writes and lists a host and day | Reads | All requests a day | $ a day |\n| --- |"
        + " ---: |" * 4
    )
    for count, day in {**days, ON_PAPER: days[HOSTS[-1]]}.items():
        figures = " | ".join(f"{each:,.0f}" for each in (*day.values(), count * sum(day.values())))
        dollars = count * sum(DOLLARS[kind] * each for kind, each in day.items())
        print(f"| {count:,}{', on paper' * (count == ON_PAPER)} | {figures} | {dollars:,.2f} |")
    return verdict(
        many <= NOISE * few, f"a host's requests do not grow with the hosts ({many / few:.2f} times)"
    )
