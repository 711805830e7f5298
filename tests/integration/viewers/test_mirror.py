"""The mirror, on an object store, read back with TensorBoard's own reader."""

import functools
import os
import signal
import threading
import time

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mldiag.model.errors import StoreError
from mldiag.settings import load_settings
from mldiag.viewers.located import locate
from mldiag.viewers.mirror import Mirror
from tests.support import traces
from tests.support.console import Bucket
from tests.support.user import TRAIN, wait_for

BOTH = ("scalars", "traces")
ON_DEMAND = """
    for line in sys.stdin:
        metrics.record("loss", int(line) / 2, step=int(line))
"""


def mirror_of(user, store):
    find = functools.partial(locate, load_settings({"store": store}), "r")
    return Mirror(user.folder / "mirror", find(), find)


def losses(mirror):
    if not (mirror.folder / "a").exists():
        return []
    events = EventAccumulator(str(mirror.folder / "a")).Reload()
    return [(point.step, point.value) for point in events.Scalars("loss")]


def start_job(user):
    command = user.wrapped(user.script(ON_DEMAND), "--run-id", "r", "--attempt", "a")
    return user.start(command, stdin=-1, env={"MLDIAG_SHIP_INTERVAL": "100ms"})


def record(user, job, step):
    print(step, file=job.stdin, flush=True)
    wait_for(lambda: [run.step for run in user.runs()] == [step], what=f"step {step} in the store")


def refreshed(mirror):
    mirror.refresh(BOTH, wait=60)
    return mirror


def test_it_grows_with_the_run_and_reads_each_chunk_once(user):
    job, bucket = start_job(user), Bucket(user.store)
    record(user, job, 0)
    mirror = mirror_of(user, bucket.uri)
    for step in (1, 2, 3):
        record(user, job, step)
        mirror.copy_scalars()
        assert losses(mirror) == [(each, each / 2) for each in range(step + 1)]
    read = bucket.read(".chunk")
    assert len(read) - 2 <= len(set(read)) > 3  # each copy asks for the next chunk before it is there
    assert len(list((mirror.folder / "a").glob("events.*"))) == 1


def test_it_is_whole_for_a_run_that_was_killed_with_its_agent(user):
    job = start_job(user)
    for step in range(3):
        record(user, job, step)
    os.killpg(job.pid, signal.SIGKILL)
    job.wait()
    mirror = mirror_of(user, user.store)
    mirror.copy_scalars()
    assert losses(mirror) == [(0, 0), (1, 0.5), (2, 1)]


def test_it_says_when_the_store_goes_away_and_catches_up_when_it_is_back(user):
    job = start_job(user)
    record(user, job, 0)
    link = user.folder / "mounted"
    link.symlink_to(user.store)
    mirror = refreshed(mirror_of(user, link))
    link.unlink()
    assert "no longer in the store" in wait_for(lambda: refreshed(mirror).problem(BOTH))

    job.communicate("1\n")
    link.symlink_to(user.store)
    wait_for(lambda: refreshed(mirror).complete(BOTH))
    assert (losses(mirror), mirror.problem(BOTH)) == ([(0, 0), (1, 0.5)], None)


def test_of_a_finished_run_it_takes_chunks_and_good_traces_once_and_nothing_else(user, monkeypatch):
    user.run(["python", TRAIN], "--run-id", "r", "--attempt", "a", "--profile", "100-102, 900")
    folder = user.store / "runs/r/tensorboard"
    for number in range(10_000):
        (folder / f"a/checkpoint-{number}").touch()
    stored = sorted(user.store.rglob("*"))
    bucket, released = Bucket(user.store), threading.Event()
    mirror = mirror_of(user, bucket.uri)

    bucket.before_request = lambda path: path.endswith(".xplane.pb") and released.wait()
    mirror.refresh(BOTH)
    wait_for(lambda: mirror.complete(["scalars"]), what="the curves, while the trace is on its way")
    assert len(losses(mirror)) == 300
    assert not mirror.complete(BOTH) and not (mirror.folder / "a/plugins").exists()
    released.set()
    assert refreshed(mirror).complete(BOTH)

    (session,) = (mirror.folder / "a/plugins/profile").iterdir()
    assert traces.marked_steps(session) == [100, 101, 102]
    (trace,) = folder.rglob("*.xplane.pb")
    asked = [path for _, path in bucket.requests if "/tensorboard" in path]
    assert asked == [str(trace.relative_to(user.store))]
    assert sorted(user.store.rglob("*")) == stored

    bucket.requests.clear()
    monkeypatch.setattr(time, "monotonic", lambda real=time.monotonic: real() + 3600)
    refreshed(mirror)
    assert bucket.requests == []

    trace.unlink()
    (session / trace.name).unlink()
    with pytest.raises(StoreError, match="profile steps-100-102, rank 0, is missing from the store"):
        mirror.copy_session(mirror.run.attempts[0], "steps-100-102")
