"""What the pages say, for runs in each state."""

import json
import re
import time

import pytest

from tests.support.console import Bucket, run_try
from tests.support.console_readers import console, text
from tests.support.user import wait_for

LOOP = "for step in mldiag.steps(range(5)): metrics.record('loss', 1 / (step + 4))\n"


def refreshes(answer):
    return "data-refresh" in answer.text


def test_a_failed_run_shows_how_it_ended_and_what_it_left(user):
    script = user.script(LOOP, "metrics.record('odd', float('nan'))\nraise ValueError('bad batch')")
    flags = ("--run-id", "r", "--config", 'optimizer={"lr": 0.5}', "--profile", "100-110")
    user.run(script, *flags, check=False, env={"XLA_FLAGS": "--xla_dump_to=dump"})
    with console() as client:
        page, profiles = client.get("/runs/r"), client.get("/runs/r/profiles")
    assert text(page, "ending") == "failed exit code 1"
    assert re.search(r"loss 0\.125 .*odd NaN", text(page, "metrics"))
    assert re.search(r"step_time \S+ [mµ]s host-timed", text(page, "metrics"))
    assert text(page, "config") == 'Config optimizer {"lr": 0.5}'
    assert "XLA_FLAGS=--xla_dump_to=dump" in text(page, "environment")
    assert "ValueError: bad batch" in text(page, "log")
    assert "ended failed (exit code 1)" in text(page, "events")
    assert "steps-100-110 skipped the window was never reached" in text(page, "profiles")
    assert "XProf" not in text(page, "profiles")
    assert "steps-100-110: skipped (the window was never reached: the last step was 4)" in text(profiles)
    assert not refreshes(page) and not refreshes(profiles)


@pytest.mark.xdist_group("trained")
def test_a_step_time_from_the_device_is_not_marked(trained):
    with console(store=trained.store) as client:
        metrics = text(client.get("/runs/jax"), "metrics")
    assert "step_time" in metrics and "host-timed" not in metrics


def test_a_try_number_opens_its_newest_attempt_and_a_later_one_is_waited_for(user):
    for number, attempt in [(1, "a"), (2, "b"), (1, "cleared")]:
        run_try(user, number, attempt, ["echo", f"this is {attempt}."])
    with console() as client:
        for query, attempt in {"try=1": "cleared", "try=2": "b", "": "cleared", "attempt=a": "a"}.items():
            assert f"log this is {attempt}. All" in text(client.get(f"/runs/task?{query}"), "log")
        page = client.get("/runs/task?try=2")
        assert "Pipeline vision (airflow) Pipeline run nightly Task train Try 2" in text(page, "about")
        old = "of an earlier DAG run succeeded"
        assert text(page, "attempts") == f"Try 1 {old} Try 2 {old} Try 1 succeeded"
        for link in ("", "/tensorboard", "/profiles"):
            waiting = client.get(f"/runs/task{link}?try=3")
            assert (waiting.status_code, refreshes(waiting)) == (200, True)
            assert "Waiting for try 3 to start" in text(waiting)
        assert "None is scheduled" in text(client.get("/runs/task/profiles"))


def test_a_run_stored_elsewhere_opens_only_where_the_settings_allow(user):
    user.run(["echo", "first"], "--run-id", "r", "--store", user.folder / "team/a")
    with console() as client:
        for link in ("", "/tensorboard", "/profiles"):
            refused = client.get(f"/runs/r{link}")
            assert refused.status_code == 502 and "An administrator can add that" in text(refused)
    user.run(["echo", "second"], "--run-id", "r")
    with console() as client:
        assert client.get("/runs/r").status_code == 200
        assert "An administrator can add that" in text(client.get("/runs/r?try=7"))
    with console(allowed_stores=[user.folder / "team"]) as client:
        page = client.get("/runs/r")
        assert text(page, "attempts") == "Attempt 1 succeeded Attempt 2 succeeded"
        first = re.search(r'href="\.\.(/runs/r\?attempt=[^"]*)">Attempt 1', page.text)[1]
        assert "log first All" in text(client.get(first), "log")


def test_damaged_chunks_are_named_and_give_no_empty_dashboard(user):
    user.run(user.script(LOOP), "--run-id", "r")
    for chunk in user.store.glob("runs/r/chunks/*/*"):
        chunk.write_bytes(chunk.read_bytes()[:-1])
    with console() as client:
        assert "Its checksum is wrong" in text(client.get("/runs/r"), "problems")
        launch = client.get("/runs/r/tensorboard")
    assert launch.status_code == 502 and "Its checksum is wrong" in text(launch)


def test_a_lost_run_says_so(user):
    user.run(["echo", "last words"], "--run-id", "r")
    path = next(user.store.glob("runs/r/status/*"))
    silent = {"outcome": None, "ended_at": None, "heartbeat_at": time.time() - 100}
    path.write_text(json.dumps({**json.loads(path.read_text()), **silent}))
    with console() as client:
        page = client.get("/runs/r")
    assert text(page, "ending").startswith("lost Its heartbeat stopped")
    assert "last words" in text(page, "log") and not refreshes(page)


def test_the_end_of_a_long_log_is_read_from_its_last_chunks_and_only_once(user):
    script = user.script("""
        for line in range(3000):
            print("line", line, flush=True)
            if line % 100 == 99:
                count = lambda: sum(len(files) for *_, files in os.walk("store/runs/r/chunks"))
                before = count()
                while count() == before:
                    time.sleep(0.01)
    """)
    quick = {"MLDIAG_SHIP_INTERVAL": "30ms", "MLDIAG_SAMPLE_INTERVAL": "50ms"}
    user.run(script, "--run-id", "r", env=quick)
    bucket = Bucket(user.store)
    with console(store=bucket.uri) as client:
        for _ in range(2):
            shown = re.findall(r"line (\d+)", text(client.get("/runs/r"), "log"))
            assert shown == [str(line) for line in range(2800, 3000)]
    read = bucket.read(".chunk")
    assert len(read) == len(set(read)) < len(list(user.store.glob("runs/r/chunks/*/*")))


def test_the_log_of_a_running_job_grows_without_gaps_and_past_the_stores_limit(user):
    script = user.script("for line in sys.stdin: print(line.strip(), flush=True)")
    job = user.start(
        user.wrapped(script, "--run-id", "r"),
        stdin=-1,
        env={"MLDIAG_SHIP_INTERVAL": "100ms", "MLDIAG_LOG_LIMIT": "150"},
    )
    with console() as client:
        for count in (10, 20, 30):
            job.stdin.write("".join(f"line {line}\n" for line in range(count - 10, count)))
            job.stdin.flush()
            wait_for(lambda: f"line {count - 1}" in client.get("/runs/r").text)  # noqa: B023
            page = client.get("/runs/r")
            assert re.findall(r"line (\d+)", text(page, "log")) == [str(line) for line in range(count)]
            assert refreshes(page)
