"""Scalars and images from the TensorBoard summaries that a script writes, with no folder named."""

import importlib.util
import os
import signal
from pathlib import Path

import psutil
import pytest

from tests.support.event_records import read_events, scalar_record
from tests.support.scenarios import WITHOUT_TENSORFLOW
from tests.support.user import wait_for, warnings_in

PYTHON_WRITER = """
    import numpy as np
    from {package} import SummaryWriter
    writer = SummaryWriter("runs/today")
    for step in range(3):
        writer.add_scalar("loss", step / 2, step)
        writer.add_scalars("pair/of", {{"a": step, "b": -step}}, step)
        writer.add_histogram("spread", np.arange(5), step)
        writer.add_text("words", "1", step)
    writer.close()
    with SummaryWriter("runs/again") as writer:
        writer.add_scalar("loss", 9, 0)
"""


def points(run, name):
    return list(zip(run.series(name).steps, run.series(name).values, strict=True))


def own_names(run):
    return [name for name in run.metric_names() if not name.startswith("system/")]


def tensorboard_runs(run):
    folders = {path.parent for path in Path(run.tensorboard_dir).rglob("*tfevents*")}
    return {folder.name: read_events(folder) for folder in folders}


@pytest.mark.parametrize("package", ["torch.utils.tensorboard", "tensorboardX"])
def test_the_scripts_writers_are_found_and_each_scalar_is_kept_once(user, package):
    if not importlib.util.find_spec(package.partition(".")[0]):
        pytest.skip(f"{package} is not installed")
    neighbour = f"open('runs/today/events.out.tfevents.1.other', 'wb').write({scalar_record('theirs', 1)!r})"
    done = user.run(user.script(PYTHON_WRITER.format(package=package), neighbour, prelude=WITHOUT_TENSORFLOW))
    run = user.latest()
    assert (own_names(run), warnings_in(done.stderr)) == (
        ["again/loss", "loss", "pair/of/a", "pair/of/b"],
        [],
    )
    assert points(run, "loss") == [(0, 0), (1, 0.5), (2, 1)]
    assert (points(run, "pair/of/b"), points(run, "again/loss")) == ([(0, 0), (1, -1), (2, -2)], [(0, 9)])
    assert (run.last_metrics["loss"], run.step) == (1, None)
    assert run.info().summary_dir == str(user.folder / "runs")
    shown = tensorboard_runs(run)
    assert sorted(name for name, events in shown.items() if "loss" in events.Tags()["scalars"]) == [
        "again",
        "today",
    ]
    assert (len(shown["today"].Scalars("loss")), shown["today"].Tags()["histograms"]) == (3, ["spread"])
    assert "theirs" not in shown["today"].Tags()["scalars"]


def test_purge_step_replaces_the_points_from_that_step_on(user):
    user.run(
        user.script("""
        from tensorboardX import SummaryWriter
        with SummaryWriter("logs") as writer:
            for step in range(10): writer.add_scalar("loss", 100 if step >= 5 else 5, step)
        with SummaryWriter("logs", purge_step=5, filename_suffix=".b") as writer:
            for step in range(5, 8): writer.add_scalar("loss", 1, step)
    """)
    )
    run = user.latest()
    assert (run.series("loss").steps, run.series("loss").values) == (list(range(8)), [5] * 5 + [1] * 3)
    assert run.last_metrics["loss"] == 1


def test_tensorflows_summaries_are_read_also_from_inside_a_function(user):
    script = user.script(
        """
        import tensorflow as tf
        train, held_out = (tf.summary.create_file_writer(f"logs/{name}") for name in ("train", "validation"))
        @tf.function
        def write(step):
            with held_out.as_default():
                tf.summary.scalar("loss", 10.0, step)
            held_out.flush()
            with train.as_default():
                tf.summary.scalar("loss", tf.cast(step, tf.float32), step)
                tf.summary.image("picture", tf.ones((1, 2, 2, 1)), step)
                tf.summary.histogram("spread", [1.0], step)
        for step in range(3):
            write(tf.constant(step, tf.int64))
        """,
        prelude="",
    )
    user.run(script)
    run = user.latest()
    assert own_names(run) == ["loss", "validation/loss"]
    assert (points(run, "loss"), run.series("validation/loss").values) == ([(0, 0), (1, 1), (2, 2)], [10] * 3)
    assert "picture" in tensorboard_runs(run)["train"].Tags()["tensors"]


def test_curves_are_live_and_sync_goes_on_where_a_killed_agent_stopped(user):
    script = user.script(
        """
        import os, sys
        from torch.utils.tensorboard import SummaryWriter
        writer = SummaryWriter("logs")
        for step in range(6):
            writer.add_scalar("loss", step, step)
            if step == 2:
                print(os.getpid(), flush=True)
                sys.stdin.readline()
        writer.close()
        """,
        prelude=WITHOUT_TENSORFLOW,
    )
    agent = user.start(user.wrapped(script), stdin=-1, env={"MLDIAG_SHIP_INTERVAL": "0.2"})
    job = psutil.Process(int(agent.stdout.readline()))
    wait_for(
        lambda: user.runs() and user.latest().last_metrics.get("loss") == 2, what="the unflushed scalars"
    )
    os.kill(agent.pid, signal.SIGKILL)
    agent.communicate("\n")
    wait_for(lambda: not job.is_running() or job.status() == psutil.STATUS_ZOMBIE)
    user.mldiag("sync")
    run = user.latest()
    assert points(run, "loss") == [(step, step) for step in range(6)]
    assert [point.step for point in tensorboard_runs(run)["logs"].Scalars("loss")] == list(range(6))


def test_a_named_folder_is_read_whatever_wrote_it_past_a_damaged_record(user):
    damaged = scalar_record("loss", 2).replace(b"loss", b"lost")
    (user.folder / "events").write_bytes(
        scalar_record("loss", 1) + damaged + scalar_record("loss", 3) + b"\x20"
    )
    (user.folder / "logs").mkdir()
    user.run(["cp", "events", "logs/events.out.tfevents.1.host"], "--summary-dir", "logs")
    assert (own_names(user.latest()), points(user.latest(), "loss")) == (["loss"], [(1, 1), (3, 3)])
