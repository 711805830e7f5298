"""Measures the agent's CPU and memory beside a long job, and the console and S3 at ten times the size."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import random
import re
import statistics
import subprocess
import sys
import time
from array import array
from collections.abc import Callable, Iterator
from typing import Any

import httpx
import psutil

import mldiag
from benchmarks.profiling import MLDIAG, verdict, workplace
from mldiag.model import names
from mldiag.model.causes import CAUSES, verdict_of
from mldiag.model.identity import Task
from mldiag.model.states import Outcome
from mldiag.store.backends.files import Files
from mldiag.store.formats import layout
from mldiag.store.formats.chunk import Chunk, Table, encode_chunk
from mldiag.store.formats.records import Info, Pointer, Status, encode

SHORT, LONG = 20, 200  # seconds
MOST_CPU, MOST_MB, MOST_GROWTH = 2.0, 50.0, 1.1
RUNS, POINTS, POINTS_IN_A_CHUNK = 100_000, 10_000_000, 10_000
JOB = """
import random, time, mldiag
from mldiag import metrics
due = time.monotonic()
for step in mldiag.steps(range(10**9)):
    metrics.record({f"metric{n}": random.random() for n in range(10)})
    if step % 100 == 0:
        print("step", step, flush=True)
    due += 0.01
    time.sleep(max(0, due - time.monotonic()))
"""
LISTS = {
    "The newest 50": {},
    "Failed, of one pipeline": {"state": "failed", "pipeline": "pipeline-3"},
    "Sorted by a metric": {"sort": "metric.loss"},
    "Filtered by a metric": {"where": "metric.loss<0.5"},
    "Searched for a word": {"search": "task-7"},
}
PIPELINE_PAGES: dict[str, tuple[str, dict[str, Any]]] = {
    "A pipeline over time": ("pipelines/airflow/default/large", {}),
    "Its runs from the 800th back": ("pipelines/airflow/default/large", {"offset": 800}),
    "All pipelines": ("pipelines", {}),
    "The runs behind a cause": ("pipeline-costs", {"kind": "cause", "name": "host_oom"}),
}


def agent() -> bool:
    """Measures the agent and its relay. Memory is the proportional set size, which splits shared pages."""
    command = [*MLDIAG, "run", "--", sys.executable, "-c", JOB]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as parent:
        time.sleep(5)
        ours = [psutil.Process(parent.pid)]
        ours += [child for child in ours[0].children(recursive=True) if JOB not in child.cmdline()]
        began, used, rows = time.monotonic(), sum(sum(each.cpu_times()[:2]) for each in ours), []
        for seconds in (SHORT, LONG):
            time.sleep(began + seconds - time.monotonic())
            cpu = 100 * (sum(sum(each.cpu_times()[:2]) for each in ours) - used) / seconds
            memory = [each.memory_full_info() for each in ours]
            rows.append((seconds, cpu, sum(m.pss for m in memory) / 1e6, sum(m.rss for m in memory) / 1e6))
        parent.terminate()
    run = mldiag.open_store().run("latest")
    stored = sum(run.source.files.sizes("").values()) / (10 * len(run.arrays("metric0").steps))
    print(f"The store holds {stored:.1f} bytes for each recorded point.\n")
    print("| Beside 100 steps/s, after | % of a core | MB | Resident MB |\n| --- | ---: | ---: | ---: |")
    print(*("| {} s | {:.2f} | {:.1f} | {:.1f} |".format(*row) for row in rows), sep="\n")
    small = all(cpu < MOST_CPU and megabytes < MOST_MB for _, cpu, megabytes, _ in rows)
    flat = rows[1][2] <= MOST_GROWTH * rows[0][2]
    return verdict(
        small and flat, f"the agent stays under {MOST_CPU:g}% of a core and {MOST_MB:g} MB, and flat"
    )


def store_run(files: Files, number: int, chance: random.Random, chunks: int = 0) -> str:
    task = Task(
        "airflow", "default", f"pipeline-{number % 20}", f"night-{number // 200}", f"task-{number // 20 % 10}"
    )
    at, place = time.time() - 86400 - 60 * number, layout.RunLayout.of(task.run_id)
    status = Status(
        f"w{number}", task.run_id, task.run_name, "a", "h", at, at + 50, 30, task, ended_at=at + 50
    )
    status.outcome = Outcome("succeeded", 0) if chance.random() < 0.9 else Outcome("failed", 1)
    status.verdict = verdict_of("user_code", [], 1) if status.outcome.exit_code else None
    status.last_metrics, status.chunk_count, status.ranks = {"loss": chance.random()}, chunks, [0]
    for chunk in range(chunks):
        steps = range(chunk * POINTS_IN_A_CHUNK, (chunk + 1) * POINTS_IN_A_CHUNK)
        times, values = (
            array("d", (at + step / 1000 for step in steps)),
            array("d", (chance.random() for _ in steps)),
        )
        table = Table("user", 0, array("q", steps), times, {"loss": values})
        files.write(place.chunk(status.writer, chunk), encode_chunk(Chunk([table])))
    files.write(place.info(status.writer), encode(Info({"lr": chance.random()})))
    files.write(place.status(status.writer), encode(status))
    files.write(layout.pointer(status.writer, at), encode(Pointer(task.run_id, "a", files.location, at)))
    return task.run_id


@contextlib.contextmanager
def console(store: str) -> Iterator[Callable[..., Any]]:
    command = [*MLDIAG, "serve", "--port", "0", "--store", store]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr is not None
        address = re.findall(r"http://[\d.:]+", server.stderr.readline())[0]
        with httpx.Client(base_url=f"{address}/api/v1", timeout=60, trust_env=False) as client:

            def ask(path: str, **query: Any) -> Any:
                while (answer := client.get(path, params=query)).status_code == 503:
                    pass
                return answer.raise_for_status().json()

            try:
                yield ask
            finally:
                server.terminate()


def side_by_side(questions: list[Callable[[], object]]) -> list[float]:
    """Times the calls in turns after a warm-up, and returns the median of each in milliseconds."""
    times: list[list[float]] = [[] for _ in questions]
    for _ in range(43):
        for question, own in zip(questions, times, strict=True):
            start = time.perf_counter()
            question()
            own.append(1000 * (time.perf_counter() - start))
    return [statistics.median(own[3:]) for own in times]


def tenfold(heading: str, rows: dict[str, list[float]]) -> bool:
    print(f"| {heading} | Ratio |\n| --- | ---: | ---: | ---: |")
    print(
        *(f"| {name} | {few:.1f} | {many:.1f} | {many / few:.2f} |" for name, (few, many) in rows.items()),
        sep="\n",
    )
    return verdict(
        all(many <= 2 * few for few, many in rows.values()), "ten times the size takes at most twice as long"
    )


def lists() -> bool:
    with contextlib.ExitStack() as stack:
        asks = []
        for count in (RUNS // 10, RUNS):
            files, chance = Files(os.path.abspath(f"runs-{count}")), random.Random(0)
            for number in range(count):
                store_run(files, number, chance)
            ask, began = stack.enter_context(console(files.location)), time.monotonic()
            while (found := ask("runs"))["total"] < count or found["index"]["progress"] is not None:
                time.sleep(1)
            print(f"{count:,} runs were indexed in {time.monotonic() - began:.0f} s.\n")
            asks.append(ask)
        rows = {
            name: side_by_side([functools.partial(ask, "runs", **query) for ask in asks])
            for name, query in LISTS.items()
        }
        turns = itertools.count()  # an unknown parameter bypasses the cache
        for name, query in LISTS.items():
            few, many = side_by_side([lambda a=ask, q=query: a("runs", **q, new=next(turns)) for ask in asks])  # type: ignore[misc]
            print(f"{name}, asked for the first time: {few:.1f} and {many:.1f} ms.")
    return tenfold(f"A list, ms | {RUNS // 10:,} runs | {RUNS:,} runs", rows)


def store_task_run(files: Files, number: int, chance: random.Random, now: float) -> None:
    """Stores a run of the last week. Most are of one pipeline, with 20 tasks and one mapped 80 times."""
    night, place = divmod(number, 110)
    if place < 100:
        name, index = (f"task-{place}", None) if place < 20 else ("mapped", place - 20)
        task = Task("airflow", "default", "large", f"night-{night}", name, index)
    else:
        task = Task("airflow", "default", f"pipeline-{night % 19}", f"night-{night}", f"task-{place}")
    at, folder = now - 2 * 3600 - 6 * 86400 * number / RUNS, layout.RunLayout.of(task.run_id)
    status = Status(
        f"w{number}", task.run_id, task.run_name, "a", "h", at, at + 50, 30, task, ended_at=at + 50
    )
    status.outcome = Outcome("succeeded", 0) if chance.random() < 0.9 else Outcome("failed", 1)
    status.verdict = verdict_of(chance.choice(list(CAUSES)[:8]), [], 1) if status.outcome.exit_code else None
    status.last_metrics, status.chunk_count, status.ranks = {"loss": chance.random()}, 1, [0]
    times = array("d", (at + 10 + step for step in range(30)))
    seconds = array("d", (chance.uniform(0.9, 1) for _ in times))
    table = Table(names.TIMING, 0, array("q", range(30)), times, {names.HOST_STEP_TIME: seconds})
    files.write(folder.chunk(status.writer, 0), encode_chunk(Chunk([table])))
    files.write(folder.info(status.writer), encode(Info({"lr": chance.random()})))
    files.write(folder.status(status.writer), encode(status))
    files.write(layout.task_entry(status), b"")
    files.write(layout.pointer(status.writer, at), encode(Pointer(task.run_id, "a", files.location, at)))


def pipelines() -> bool:
    files, chance, now = Files(os.path.abspath("week")), random.Random(0), time.time()
    for number in range(RUNS):
        store_task_run(files, number, chance, now)
    with console(files.location) as ask:
        began = time.monotonic()
        while (found := ask("runs"))["total"] < RUNS or found["index"]["progress"] is not None:
            time.sleep(1)
        print(f"{RUNS:,} runs were indexed in {time.monotonic() - began:.0f} s.")
        for name, (path, query) in PIPELINE_PAGES.items():
            began = time.monotonic()
            while ask(path, **query).get("unread"):
                time.sleep(1)
            print(f"{name}: complete {time.monotonic() - began:.0f} s after it was first asked for.")
        turns = itertools.count()  # an unknown parameter bypasses the cache
        pages = {"The run list": ("runs", {}), **PIPELINE_PAGES}
        questions = [lambda p=path, q=query: ask(p, **q, new=next(turns)) for path, query in pages.values()]
        times = side_by_side(questions)  # type: ignore[arg-type]
    print(f"\n| Uncached, at {RUNS:,} runs | ms | Against the run list |\n| --- | ---: | ---: |")
    for name, took in zip(pages, times, strict=True):
        print(f"| {name} | {took:.1f} | {took / times[0]:.2f} |")
    return verdict(max(times) <= 1.25 * times[0], "the pages of pipelines are about as quick as the run list")


def charts() -> bool:
    files, sizes = Files(os.path.abspath("points")), (POINTS // 10, POINTS)
    runs = [store_run(files, n, random.Random(n), size // POINTS_IN_A_CHUNK) for n, size in enumerate(sizes)]
    with console(files.location) as ask:

        def chart(run: str, size: int, share: float) -> Callable[[], object]:
            return lambda: ask(f"runs/{run}/series", name="loss", to=share * size)

        rows = {
            name: side_by_side([chart(run, size, share) for run, size in zip(runs, sizes, strict=True)])
            for name, share in (("All of it", 1.0), ("Zoomed to a tenth", 0.1))
        }
    return tenfold(f"A chart, ms | {sizes[0]:,} points | {sizes[1]:,} points", rows)


def hosts() -> bool:
    from benchmarks import fleet  # only this part needs an S3 server and its client

    return fleet.hosts()


if __name__ == "__main__":
    parts = {part.__name__: part for part in (agent, lists, pipelines, charts, hosts)}
    with workplace():
        verdicts = [parts[name]() for name in sys.argv[1:] or parts]
    sys.exit(not all(verdicts))
