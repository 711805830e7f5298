"""Instances start once, are shared, and end on time whatever else is killed."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from mldiag.store.backends.files import write_bytes
from mldiag.viewers.detached import find_process
from tests.support.console import curve, get, gone, open_viewer, start_console, start_console_process
from tests.support.instance_records import records
from tests.support.instances import CountedBucket, finished, processes_of, viewers_in, wait_until_gone
from tests.support.processes import answers
from tests.support.stored import console_client
from tests.support.user import wait_for

POINTS = {"a1": {7: 0.5}}


def test_twenty_clicks_on_two_servers_start_one_instance_and_the_next_restarts_a_crashed_one(user):
    finished(user.store, "r")
    consoles = [start_console(user), start_console(user)]
    # Different addresses, which do not share their work before they come to the instance.
    links = [f"{consoles[click % 2]}/runs/r/tensorboard?click={click}" for click in range(20)]
    with ThreadPoolExecutor(20) as clicks:
        answers = list(clicks.map(get, links))
    assert [answer.status_code for answer in answers] == [200] * 20
    (instance,), (viewer,) = records(user.folder), viewers_in(user.folder)
    assert curve(answers[0].url) == curve(answers[1].url) == POINTS

    first = processes_of(instance)
    viewer.kill()
    wait_for(lambda: gone(viewer))
    assert curve(open_viewer(links[0])) == POINTS
    wait_until_gone(first)

    second = processes_of(*records(user.folder))
    second[0].kill()
    wait_until_gone(second)  # a viewer does not outlive its supervisor
    (listed,) = get(f"{consoles[1]}/api/v1/instances").json()["instances"]
    assert (listed["id"], listed["state"], listed["reason"]) == (instance.id, "failed", "crashed")
    assert curve(open_viewer(links[1])) == POINTS
    assert len(viewers_in(user.folder)) == 1


def test_it_outlives_a_killed_console_but_not_its_time(user):
    finished(user.store, "r")
    url, console = start_console_process(user)
    address = open_viewer(f"{url}/runs/r/tensorboard").path
    (instance,) = records(user.folder)
    running = processes_of(instance)
    console.kill()
    console.wait()

    with console_client() as client:
        assert curve(address, get=client.get) == POINTS  # a tab that was left open
        assert find_process(instance.supervisor)
        duration = time.time() - instance.started_at + 2
        assert client.patch(f"/api/v1/instances/{instance.id}", json={"duration": duration}).is_success
    wait_until_gone(running)
    assert time.time() >= instance.started_at + duration

    with console_client() as client:
        assert client.get(f"/api/v1/instances/{instance.id}").json()["reason"] == "expired"
        background, reloaded = client.get(f"{address}data/runs"), client.get(address)
    assert (background.status_code, reloaded.status_code) == (410, 410)
    assert "its time was up" in reloaded.text and 'href="../../../runs/r/tensorboard"' in reloaded.text
    assert viewers_in(user.folder) == []


def test_over_a_finished_run_it_asks_the_store_nothing_and_stops_when_left_alone(user):
    finished(user.store, "r")
    checkpoints = user.store / "runs/r/tensorboard/a1"
    checkpoints.mkdir(parents=True)
    for number in range(10_000):
        (checkpoints / f"checkpoint-{number}").touch()
    bucket, idle = CountedBucket(user), 4
    console = start_console(user, env={**bucket.env, "MLDIAG_VIEWER_IDLE": str(idle)})
    address = open_viewer(f"{console}/runs/r/tensorboard")
    wait_for(lambda: get(address).headers["x-mldiag-mirror"] == "complete")
    (instance,) = records(user.folder)
    running, asked = processes_of(instance), bucket.take_requests()
    assert len([path for path in asked if path.endswith(".chunk")]) == 1
    assert not [path for path in asked if "/runs/r/tensorboard" in path]

    in_use_until = time.monotonic() + 1.5 * idle
    while time.monotonic() < in_use_until:
        assert curve(address) == POINTS
        time.sleep(0.2)
    assert find_process(instance.supervisor)
    wait_until_gone(running)
    assert records(user.folder)[0].reason == "idle"
    assert bucket.take_requests() == []

    # The tab was still open. A start looks for new attempts, and gains no time.
    assert curve(address) == POINTS
    assert not [path for path in bucket.take_requests() if path.endswith(".chunk")]
    assert records(user.folder)[0].stops_at == instance.stops_at


def test_one_whose_time_ends_while_it_starts_says_so(user):
    finished(user.store, "r")
    site = user.folder / "site"
    site.mkdir()
    stall = "import sys, time\nif 'tensorboard.main' in sys.orig_argv: time.sleep(60)"
    (site / "sitecustomize.py").write_text(stall)
    env = {"PYTHONPATH": str(site)}
    failed = user.mldiag("tensorboard", "start", "r", "--duration", "3s", env=env, check=False)
    assert failed.returncode == 1 and "its time was up" in failed.stderr


def test_a_cleaned_cache_is_filled_again_at_the_next_click(user):
    finished(user.store, "r")
    with console_client() as client:
        client.get("/runs/r/tensorboard")
        before = processes_of(*records(user.folder))
        shutil.rmtree(user.folder / "xdg/cache")
        assert curve(client.get("/runs/r/tensorboard").url, get=client.get) == POINTS
        wait_until_gone(before)


def test_a_supervisor_that_hangs_is_killed_by_a_stop(user):
    finished(user.store, "r")
    with console_client() as client:
        started = client.post("/api/v1/instances", json={"runs": ["r"]}).json()
        running = processes_of(*records(user.folder))
        running[0].suspend()
        stopped = client.patch(f"/api/v1/instances/{started['id']}", json={"state": "stopped"})
    assert stopped.json()["state"] == "stopped"
    wait_until_gone(running)


def test_live_metrics_appear_through_a_mount_that_shows_a_file_only_once_it_is_closed(user):
    script = user.script("for line in sys.stdin: metrics.record('loss', int(line) / 2, step=int(line))")
    command = user.wrapped(script, "--run-id", "r", "--attempt", "a")
    job = user.start(command, stdin=-1, env={"MLDIAG_SHIP_INTERVAL": "100ms"})
    mount = user.folder / "mount"

    def upload_closed_files():
        agent = psutil.Process(job.pid)
        opened = answers(psutil.Process.open_files, [agent, *agent.children(True)])
        still_open = {file.path for files in opened.values() for file in files}
        for path in user.store.rglob("[!.]*"):
            if path.is_file() and str(path) not in still_open:
                target = mount / path.relative_to(user.store)
                write_bytes(target, path.read_bytes())

    with console_client(store=mount) as client:
        for step in range(2):
            print(step, file=job.stdin, flush=True)
            wait_for(lambda: [run.step for run in user.runs()] == [step])  # noqa: B023
            upload_closed_files()
            if step == 0:
                address = client.get("/runs/r/tensorboard").url
        wait_for(lambda: curve(address, get=client.get) == {"a": {0: 0, 1: 0.5}}, what="the second point")
    assert job.poll() is None
