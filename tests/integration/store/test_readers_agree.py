"""Every reader gives a plain model's answer, over restarts, rollbacks, retries, corrections and ranks."""

import csv
import io
import json
import random
import time
from array import array
from dataclasses import dataclass, replace

import pytest
from click.testing import CliRunner

import mldiag
from mldiag.agent.ship.outbox import Outbox
from mldiag.agent.ship.tensorboard_copy import TensorBoardCopy
from mldiag.analysis.performance.recorded import read_attempt
from mldiag.cli import cli
from mldiag.model import names
from mldiag.settings import load_settings
from mldiag.store.backends.files import Files
from mldiag.store.formats.chunk import Chunk, Table
from mldiag.viewers.located import locate
from mldiag.viewers.mirror import Mirror
from tests.support.publishing import collecting_publisher
from tests.support.store_readers import scalars
from tests.support.stored import Writer, console_client

NAME = "throughput"  # one that comparisons read too
SEEDS = range(20)


@dataclass(frozen=True)
class Point:
    step: int
    time: float
    value: float  # unique, so that it identifies the point
    position: int = 0


def history(rng, group, began, values):
    """One rank's points and corrections as they happen: (group, step, time, value)."""
    first = rng.choice([0, 1, 10, 25])
    stride, step, now, rows = rng.choice([1, 1, 5]), first, began, []

    def record(at_step):
        nonlocal now
        now += 1
        rows.append((group, at_step, now, next(values)))

    for _ in range(rng.randint(1, 6)):
        for _ in range(rng.randint(2, 8)):
            record(step)
            step += stride
        back, event = rng.randint(first + 1, step - stride), rng.randrange(8)
        if event == 0:
            step = rng.choice([0, first])
        elif event == 1:
            step = back
        elif event == 2:
            rows.append((names.ROLLED_BACK, back, now + 0.5, 0))
            step = back
        elif event == 3:
            record(step - stride)
        elif event == 4:
            record(back)
        elif event == 5 and group == names.USER:
            rows.append((names.MOVED, 0, now + 0.5, 100))
            first, step = first + 100, step + 100
        elif event == 6 and group == names.USER:
            rows.append((names.WITHDRAWN, 0, now + 0.5, now - rng.randint(0, 1)))
        step = max(step, first) if event else step
        first = min(first, step)
    record(step)
    return rows


def in_chunks(rng, rows, rank):
    """Some rows come a chunk late, as a device's values do."""
    chunks, number = {}, 0
    for group, step, at, value in rows:
        number += rng.random() < 0.25
        tables = chunks.setdefault(number + (rng.random() < 0.08), {})
        table = tables.setdefault(group, Table(group, rank, array("q"), array("d"), {NAME: array("d")}))
        for column, cell in ((table.steps, step), (table.times, at), (table.columns[NAME], value)):
            column.append(cell)
    return [Chunk(list(chunks[number].values())) for number in sorted(chunks)]


def corrected(rows):
    """An attempt's valid points, and those rolled back."""
    points, gone = [], []
    for group, step, at, value in rows:
        if group == names.MOVED:
            points, gone = ([replace(p, step=p.step + value) for p in each] for each in (points, gone))
        elif group == names.WITHDRAWN:
            points, gone = ([p for p in each if p.time < value] for each in (points, gone))
        elif group == names.ROLLED_BACK:
            points, gone = [p for p in points if p.step < step], gone + [p for p in points if p.step >= step]
        else:
            points.append(Point(step, at, value))
    return points, gone


def resumed_step(steps, earlier):
    """The second step, after a jump from 0 that skips earlier points and is over twice the next stride."""
    stride = max(1, steps[2] - steps[1]) if len(steps) > 2 else 1
    jumps = len(steps) > 1 and steps[0] == 0 and steps[1] > 2 * stride
    return steps[1] if jumps and any(0 < p.step < steps[1] for p in earlier) else steps[0]


def model(attempts):
    """The rules, a point at a time. Returns the points kept, and the values of those replaced."""
    finished, last_pass, replaced, offset = [], [], [], 0
    for group, rows in attempts:
        points, gone = corrected(rows)
        replaced += gone
        for row, point in enumerate(points):
            goes_back = row > 0 and point.step < points[row - 1].step
            if goes_back and point.step <= points[0].step:
                stride = points[row - 1].step - points[row - 2].step if row > 1 else 1
                offset = max(p.position for p in last_pass) + max(stride, 1) - point.step
                finished, last_pass = finished + last_pass, []
            elif row == 0 or (goes_back and group == names.DETECTED):
                cut = point.step if row else resumed_step([p.step for p in points], last_pass)
                replaced += [p for p in last_pass if p.step >= cut]
                last_pass = [p for p in last_pass if p.step < cut]
            last_pass.append(replace(point, position=point.step + offset))
    return finished + last_pass, sorted(p.value for p in replaced)


def chart(client, rank):
    return client.get("/api/v1/runs/r/series", params={"name": NAME, "rank": rank}).json().get("series")


@pytest.mark.parametrize("seed", SEEDS)
def test_all_readers_agree_with_the_model(user, seed):
    rng, values, began = random.Random(seed), iter(range(1, 10**6)), time.time() - 5000
    ranks, settings = range(rng.randint(1, 2)), load_settings({"store": str(user.store)})
    histories = {rank: [] for rank in ranks}
    live, mirror = collecting_publisher(settings), None
    with console_client() as client:
        for number in range(1, rng.randint(1, 3) + 1):
            group = rng.choice([names.USER, names.USER, names.DETECTED])
            for rank in ranks:
                fields = {"attempt": f"a{number}", "host": f"h{rank}", "ranks": [rank], "step": 1}
                fields |= {"last_metrics": {NAME: -1.0}, "started_at": began + 1000 * number + rank}
                writer = Writer(user.store, "r", **fields)
                rows = history(rng, group, writer.status.started_at, values)
                histories[rank].append((group, rows))
                (folder := user.folder / writer.status.writer).mkdir()
                outbox = Outbox(folder)
                copy = TensorBoardCopy(Files(str(user.store)), outbox)
                for chunk in in_chunks(rng, rows, rank):
                    writer.add(chunk)
                    outbox.add(chunk)
                    if rng.random() < 0.3:  # the readers of a live run poll it
                        copy.export(writer.status, (), outbox.count)
                        copy.revise(writer.status, (), is_final=False)
                        chart(client, rank)
                        live.publish_run(user.latest())
                        mirror = mirror or Mirror(user.folder / "mirror", locate(settings, "r"), None)
                        mirror.follow(locate(settings, "r"))
                        mirror.copy_scalars()
                writer.end()
                copy.export(writer.status, (), outbox.count)
                copy.revise(writer.status, (), is_final=True)
        charts = {rank: chart(client, rank)[0] for rank in ranks}
        exported = list(csv.DictReader(io.StringIO(client.get("/api/v1/runs/r/export").text)))
    mirror = mirror or Mirror(user.folder / "mirror", locate(settings, "r"), None)
    mirror.follow(locate(settings, "r"))
    mirror.copy_scalars()
    run, afterwards = mldiag.open_store().run("r"), collecting_publisher(settings)
    assert live.publish_run(run) == afterwards.publish_run(run) == []

    for rank in ranks:
        kept, replaced = model(histories[rank])
        expected = [(p.step, p.time, p.value) for p in kept]
        series = run.series(NAME, rank=rank)
        assert list(zip(series.steps, series.times, series.values, strict=True)) == expected
        assert series.positions == [p.position for p in kept]
        assert sorted(series.replaced.values) == replaced
        assert list(zip(*run.arrays(NAME, rank=rank), strict=True)) == expected

        printed = CliRunner().invoke(cli, ["metrics", "r", NAME, "--rank", str(rank), "--json"]).stdout
        assert [(p["step"], p["time"], p["value"]) for p in json.loads(printed)] == expected

        rows = [row for row in exported if row["rank"] == str(rank)]
        valid = [row for row in rows if row["replaced"] == "False"]
        assert [(int(r["step"]), float(r["time"]), float(r["value"])) for r in valid] == expected
        assert sorted(float(row["value"]) for row in rows if row["replaced"] == "True") == replaced
        assert all(int(row["attempt"]) == (float(row["time"]) - began) // 1000 for row in rows)

        drawn, by_value = charts[rank], {p.value: (p.step, p.position) for p in kept}
        assert list(zip(drawn["steps"], drawn["positions"], strict=True)) == [
            by_value[value] for value in drawn["values"]
        ]
        assert all(line["positions"] == sorted(line["positions"]) for line in (drawn, *drawn["faint"]))
        shown = [value for line in (drawn, *drawn["faint"]) for value in line["values"]]
        assert sorted(shown) == sorted([*by_value, *replaced]) and kept[-1].value in drawn["values"]
        assert (drawn["replaced"], drawn["overtaken"]) == (len(replaced), len(kept) - len(drawn["values"]))

        for attempt, (group, rows) in zip(run.attempts, histories[rank], strict=True):
            own = [(p.position, p.value) for p in model([(group, rows)])[0]]
            folder = attempt.id + f"/host-h{rank}" * rank + "/detected" * (group == names.DETECTED)
            for root in (user.store / "runs/r/tensorboard", mirror.folder):
                tag = f"rank {rank}/{NAME}" if rank else NAME
                assert scalars(root / folder) == {tag: sorted(own, key=lambda point: point[0])}
            if rank == 0:
                assert afterwards.points(attempt.id, NAME) == own
                assert set(live.points(attempt.id, NAME)) >= set(own)
                recorded = read_attempt(run, attempt).named(NAME)
                every = sorted((p for each in corrected(rows) for p in each), key=lambda p: p.time)
                assert (recorded.steps, recorded.values) == (
                    [p.step for p in every],
                    [p.value for p in every],
                )

    last = model(histories[0])[0][-1]
    assert (run.last_metrics, run.last_steps) == ({NAME: last.value}, {NAME: last.step})


@pytest.mark.parametrize("seed", SEEDS[:12])
def test_host_and_device_times_merge_alike_in_every_epoch_for_all_readers(user, seed):
    rng, settings = random.Random(seed), load_settings({"store": str(user.store)})
    writer, live = Writer(user.store, "r"), collecting_publisher(settings)
    rows, expected, now, length = [], [], writer.status.started_at, rng.choice([30, 250])
    for epoch in range(rng.randint(1, 3)):
        every = rng.choice([1, 7, 100, 101, 1000])
        timed = list(range(rng.randrange(20), length, every))
        for step in range(length):
            now += 1
            rows.append((names.HOST_STEP_TIME, step, now, 0.25))
            if step in timed:
                rows.append((names.DEVICE_STEP_TIME, step, now + rng.choice([-0.5, 0.4]), 0.5))
                expected.append((epoch * length + step, 0.5))
            elif every > 100 or not timed[0] < step < timed[-1]:
                expected.append((epoch * length + step, 0.25))
    with console_client() as client:
        while rows:
            size = rng.randint(1, 200)
            some, rows = rows[:size], rows[size:]
            tables = [
                Table(names.TIMING, 0, array("q", [step]), array("d", [at]), {name: array("d", [value])})
                for name, step, at, value in some
            ]
            writer.add(Chunk(tables))
            live.publish_run(user.latest())
            (drawn,) = client.get("/api/v1/runs/r/series?name=step_time").json()["series"]
    writer.end()
    run, afterwards = user.latest(), collecting_publisher(settings)
    assert live.publish_run(run) == afterwards.publish_run(run) == []
    series, timing = run.series("step_time"), ["device" if value == 0.5 else "host" for _, value in expected]
    assert (list(zip(series.positions, series.values, strict=True)), series.timing) == (expected, timing)
    assert (list(zip(drawn["positions"], drawn["values"], strict=True)), drawn["timing"]) == (
        expected,
        timing,
    )
    assert afterwards.points("a1", "step_time") == expected
    assert set(live.points("a1", "step_time")) >= set(expected)
