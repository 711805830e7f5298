"""Seeded faults of the store, of its files and of clocks. A full spool is tested in ../ship."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import mldiag
from tests.support.agent_helpers import install_driver, lay_out
from tests.support.listing import ids
from tests.support.stored import Writer, console_client
from tests.support.user import wait_for, warnings_in

JOB = """
    for step in range(150):
        metrics.record("loss", step, step=step)
        time.sleep(0.01)
    print("done")
    sys.exit(3)
"""
# Each write may fail, fail although it has happened, stall, or begin an outage.
FLAKY = """
import logging, os, pathlib, random, time
from fsspec.implementations.local import LocalFileSystem

chance, back_at = random.Random(os.environ.get("SEED")), [0]

class Flaky(LocalFileSystem):
    protocol = "flaky"

    def __init__(self, **_):
        super().__init__(auto_mkdir=True)

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("flaky://"))

    def pipe_file(self, path, value, **options):
        fault = "SEED" in os.environ and chance.choice(["fail", "unanswered", "stall", "outage", *[None] * 8])
        if fault == "outage" and time.time() > back_at[0]:
            back_at[0] = time.time() + chance.uniform(0, 2)
        if fault == "fail" or time.time() < back_at[0]:
            logging.getLogger("asyncio").error("a driver's complaint")
            raise ConnectionError("503")
        time.sleep(chance.uniform(0, 1) * (fault == "stall"))
        super().pipe_file(path + "~", value, **options)
        pathlib.Path(path + "~").rename(path)
        if fault == "unanswered":
            raise TimeoutError
"""
SKEWED = "import os, time\nreal = time.time\ntime.time = lambda: real() + float(os.environ['SKEW'])\n"
QUICK = {"MLDIAG_SHIP_INTERVAL": "0.2", "MLDIAG_EXIT_WAIT": "3"}


def test_twenty_stores_that_fail_stall_and_return_lose_and_double_nothing(user):
    install_driver(user, "flaky", FLAKY)
    env, script = {**QUICK, "MLDIAG_STORE": f"flaky://{user.store}"}, user.script(JOB)

    def train(seed):
        options = {"env": {**env, "SEED": str(seed)}, "check": False, "low_priority": True}
        return user.run(script, "--run-id", f"run-{seed}", **options)

    with ThreadPoolExecutor(20) as pool:
        for done in pool.map(train, range(20)):
            assert (done.returncode, done.stdout) == (3, "done\n") and len(warnings_in(done.stderr)) <= 1
            assert "complaint" not in done.stderr
    assert all(each["state"] == "delivered" for each in user.json("sync", env=env))
    runs = user.runs()
    assert [(run.exit_code, run.series("loss").values) for run in runs] == [(3, list(range(150)))] * 20
    assert [([line.text for line in run.logs()], run.problems) for run in runs] == [(["done"], [])] * 20


def test_hosts_whose_clocks_are_hours_apart_make_one_whole_run(user):
    lay_out(user.folder, {"site/sitecustomize.py": SKEWED})
    env = {**QUICK, "PYTHONPATH": str(user.folder / "site")}
    script, rng = user.script(JOB), random.Random(0)
    skews = [rng.uniform(-1, 1) * size for size in (1, 600, 600, 86400, 86400, 86400)]

    def train(rank):
        flags = ("--run-id", "r", "--attempt", "1", "--host", f"host-{rank}")
        return user.run(script, *flags, env={**env, "SKEW": str(skews[rank]), "RANK": str(rank)}, check=False)

    with ThreadPoolExecutor(len(skews)) as pool:
        assert {done.returncode for done in pool.map(train, range(len(skews)))} == {3}
    run = user.latest()
    assert (run.state, len(run.attempts), len(run.hosts)) == ("failed", 1, len(skews))
    assert all(run.series("loss", rank=rank).values == list(range(150)) for rank in range(len(skews)))
    with console_client() as client:
        assert ids(client) == ["r"]


def damage(path, rng):
    data = bytearray(path.read_bytes())
    kind = rng.choice(["torn", "flipped", "gone", *["odd"] * 3 * (path.suffix == ".json")])
    if kind == "odd":
        fields = json.loads(data)
        fields[rng.choice(sorted(fields))] = rng.choice(
            [None, "x", -1, 1e300, [], [None], {}, {"a": []}, True]
        )
        data = json.dumps(fields).encode()
    elif kind == "flipped":
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
    path.unlink() if kind == "gone" else path.write_bytes(
        data[: rng.randrange(len(data))] if kind == "torn" else data
    )


def test_300_damaged_runs_hide_no_other_and_a_damaged_chunk_costs_only_its_points(user):
    rng, lost = random.Random(0), {}
    for number in range(301):
        writer = Writer(user.store, f"run-{number}", config={"lr": 1})
        for step in range(3):
            writer.record([step], {"loss": [step]})
        writer.end("failed", 1)
        if number:
            damage(path := rng.choice(sorted((user.store / f"runs/run-{number}").rglob("*.*"))), rng)
            lost |= {f"run-{number}": int(path.stem)} if path.suffix == ".chunk" else {}
    runs = {run.id: run for run in user.runs()}
    assert len(lost) > 150 and runs["run-0"].series("loss").values == [0, 1, 2]
    for run_id, step in lost.items():
        assert runs[run_id].series("loss").values == [each for each in range(3) if each != step]
        assert len(runs[run_id].problems) == 1
    assert "run-0" in user.mldiag("runs").stdout
    with console_client() as client:
        wait_for(lambda: client.get("/api/v1/runs").json()["index"]["progress"] is None)
        assert {"run-0", *lost} <= {run["id"] for run in client.get("/api/v1/runs?limit=500").json()["runs"]}
    assert {run.id for run in user.runs()} == set(runs) and mldiag.open_store().run("run-0").problems == []
