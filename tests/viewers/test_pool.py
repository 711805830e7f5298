"""How many viewers live, and for how long."""

import contextlib
import os
import shutil
import time

import psutil
from fastapi.testclient import TestClient

from mldiag.console.app import create_app
from mldiag.settings import ConsoleSettings, load_settings
from mldiag.viewers.located import locate
from mldiag.viewers.pool import Limits, Pool
from mldiag.viewers.scratch import Scratch
from mldiag.viewers.tensorboard import TENSORBOARD
from tests.support.console import Bucket, curve, gone, viewers_of
from tests.support.user import wait_for


def record(user, run_id):
    user.run(user.script("metrics.record('loss', 0.5, step=7)"), "--run-id", run_id, "--attempt", "a")


def test_at_the_cap_the_viewer_used_longest_ago_makes_room(user):
    settings = load_settings()
    with contextlib.closing(Pool(settings, Limits(viewers=2, mirrors=2))) as pool:

        def open_viewer(run_id):
            record(user, run_id)
            mirror = pool.mirror(locate(settings, run_id))
            mirror.copy_scalars()
            return pool.open(TENSORBOARD, mirror)

        first, second = open_viewer("first"), open_viewer("second")
        assert pool.serving(TENSORBOARD, "first") is first
        third = open_viewer("third")
        assert [viewer.alive for viewer in (first, second, third)] == [True, False, True]

        pool.mirror(locate(settings, "first"))
        assert [viewer.mirror.folder.exists() for viewer in (first, second, third)] == [True, False, True]
    assert not first.alive and not third.alive


def test_a_viewer_over_a_finished_run_asks_the_store_nothing_and_stops_when_left_alone(user):
    record(user, "r")
    bucket, idle = Bucket(user.store), 4
    with TestClient(
        create_app(load_settings({"store": bucket.uri}), ConsoleSettings(viewer_idle=idle))
    ) as client:
        address = client.get("/runs/r/tensorboard").url
        (viewer,) = viewers_of(os.getpid())
        wait_for(lambda: client.get(address).headers["x-mldiag-mirror"] == "complete")
        bucket.requests.clear()

        in_use_until = time.monotonic() + 1.5 * idle
        while time.monotonic() < in_use_until:
            assert curve(address, get=client.get) == {"a": {7: 0.5}}
            time.sleep(0.2)
        assert not gone(viewer)
        wait_for(lambda: gone(viewer), what="the idle viewer to stop")

        assert curve(address, get=client.get) == {"a": {7: 0.5}}  # the tab was still open
        assert bucket.requests == []


def test_a_cleaned_cache_is_filled_again_at_the_next_click(user):
    record(user, "r")
    with TestClient(create_app(load_settings())) as client:
        client.get("/runs/r/tensorboard")
        (before,) = viewers_of(os.getpid())
        shutil.rmtree(user.folder / "xdg/cache")
        assert curve(client.get("/runs/r/tensorboard").url, get=client.get) == {"a": {7: 0.5}}
        assert not psutil.pid_exists(before.pid)


def test_a_console_leaves_the_folder_of_a_live_one_alone():
    first, second = Scratch(), Scratch()
    assert set(first.path.parent.iterdir()) == {first.path, second.path}
    first.remove()
    second.remove()
