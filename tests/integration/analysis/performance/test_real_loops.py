"""Causes that are planted in real training loops. They are large, so that a busy machine cannot hide them."""

import sys

import pytest

import mldiag
from tests.support.user import ROOT, two_ranks, warnings_in

RUNS = f"""
    sys.path.insert(0, {str(ROOT)!r})
    from benchmarks import planted
    planted.SORTED = dict.fromkeys(planted.SORTED, 256)
    planted.SORTS, planted.DELAY, planted.RECOMPILE_EVERY = 6, 0.1, 2
    for cause, steps in (("none", 40), ("operation", 24), ("input", 24), ("compile", 24)):
        os.environ["PLANTED_COMPILE"] = "1" * (cause == "compile")
        with mldiag.run(name=cause, profile="10-14"):
            planted.train(sys.argv[1], cause, steps)
"""


@pytest.mark.parametrize("framework", ["jax", "torch", "tensorflow"])
def test_a_slower_operation_a_slow_loader_and_recompilation_are_named(user, framework):
    assert warnings_in(user.call([*user.script(RUNS), framework]).stderr) == []
    found = {cause: mldiag.compare("none", cause) for cause in ("operation", "input", "compile")}
    for cause, part in (("operation", "compute"), ("input", "input"), ("compile", "compile")):
        parts = found[cause].step_parts
        assert max(parts, key=lambda each: each.change).name == part, "\n".join(map(str, parts))
    assert any(word in found["operation"].operations[0].name.lower() for word in ("sort", "topk"))
    assert found["input"].causes[0].kind == "input"
    assert (
        found["input"].run.goodput.parts["input_wait"] > 2 < 2 + found["input"].run.goodput.parts["profiling"]
    )
    assert (
        user.latest().metric_names()[:2] == ["loss", "step_time"]
        and "compile" not in user.latest().metric_names()
    )


def test_one_slow_rank_is_named(user):
    job = f"""
        sys.path.insert(0, {str(ROOT)!r})
        from benchmarks import planted
        planted.DELAY = 0.1
        planted.train("torch", os.environ["CAUSE"], 24)
    """
    for cause in ("none", "slow_rank"):
        flags = ("--name", cause, "--profile", "10-14", "--profile-ranks", "all")
        user.run(two_ranks(user.script(job)[1]), *flags, env={"CAUSE": cause})
    assert "mostly in waiting for rank 1" in mldiag.compare("none", "slow_rank").summary


def test_a_restart_from_an_old_checkpoint_is_work_redone(user):
    job = [sys.executable, ROOT / "benchmarks/planted.py", "jax", "restart", "40"]
    assert [user.run(job, "--run-id", "r", check=False).returncode for _ in range(2)] == [1, 0]
    goodput, run = user.json("goodput", "r"), user.latest()
    assert (goodput["steps"], goodput["steps_redone"], goodput["restarts"]) == (40, 32, 1)
    assert sum(goodput["parts"].values()) == pytest.approx(run.ended_at - run.started_at)
    assert min(goodput["parts"][name] for name in ("productive", "redone", "startup", "queueing")) > 0


LOADERS = {
    "torch": """
        import torch
        class Slow(torch.utils.data.Dataset):
            __len__ = lambda self: 21
            __getitem__ = lambda self, index: time.sleep(0.05) or index
        batches = torch.utils.data.DataLoader(Slow())
    """,
    "tensorflow": """
        import tensorflow as tf
        slow = lambda: (time.sleep(0.05) or index for index in range(21))
        batches = tf.data.Dataset.from_generator(slow, output_signature=tf.TensorSpec((), tf.int64))
    """,
}


@pytest.mark.parametrize("framework", LOADERS)
def test_a_loaders_wait_is_seen_inside_a_step_and_not_on_a_thread_that_fetches_ahead(user, framework):
    loops = """
        import threading
        with mldiag.run(name="inside"):
            for step, batch in enumerate(batches):
                metrics.record("batch", int(batch), step=step)
        with mldiag.run(name="ahead"):
            threading.Thread(target=list, args=(batches,)).start()
            for _ in mldiag.steps(range(21)):
                time.sleep(0.05)
    """
    user.call(user.script(LOADERS[framework], loops))
    assert mldiag.open_store().run("inside").series("batch").values == list(range(21))
    assert (
        mldiag.goodput("inside").parts["input_wait"] > 0.5 and not mldiag.goodput("ahead").parts["input_wait"]
    )
