"""Causes that are planted in real training loops. They are large, so that a busy machine cannot hide them."""

import functools

import pytest

import mldiag
from tests.support.in_process_cli import user as user
from tests.support.user import ROOT, User, two_ranks, warnings_in

PLANTED = f"""
    sys.path.insert(0, {str(ROOT)!r})
    from benchmarks import planted
    planted.LAYERS = 1
"""
RUNS = """
    planted.SORTED = dict.fromkeys(planted.SORTED, 256)
    planted.SORTS, planted.DELAY, planted.RECOMPILE_EVERY = 6, 0.1, 2
    for cause, steps in (("none", 40), ("operation", 24), ("input", 24), ("compile", 24)):
        os.environ["PLANTED_COMPILE"] = "1" * (cause == "compile")
        with mldiag.run(name=cause, profile="10-14"):
            planted.train(sys.argv[1], cause, steps)
"""
LOOPS = """
    import threading
    with mldiag.run(name="inside"):
        for step, batch in enumerate(batches):
            metrics.record("batch", int(batch), step=step)
    with mldiag.run(name="ahead"):
        fetcher = threading.Thread(target=list, args=(batches,))
        fetcher.start()
        for _ in mldiag.steps(range(21)):
            time.sleep(0.05)
    fetcher.join()
"""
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


def frameworks(*names):
    return [pytest.param(name, marks=pytest.mark.xdist_group(f"planted-{name}")) for name in names]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Returns a framework's store and stderr. One process makes all of its runs, since imports are slow."""

    @functools.cache
    def trained(framework):
        loader = (LOADERS[framework], LOOPS) if framework in LOADERS else ()
        with User(tmp_path_factory.mktemp(framework)) as user:
            return user.store, user.call([*user.script(*loader, PLANTED, RUNS), framework]).stderr

    return trained


@pytest.mark.parametrize("framework", frameworks("jax", "torch", "tensorflow"))
def test_a_slower_operation_a_slow_loader_and_recompilation_are_named(trained, framework):
    store, stderr = trained(framework)
    assert warnings_in(stderr) == []
    found = {cause: mldiag.compare("none", cause, store) for cause in ("operation", "input", "compile")}
    for cause, part in (("operation", "compute"), ("input", "input"), ("compile", "compile")):
        parts = found[cause].step_parts
        assert max(parts, key=lambda each: each.change).name == part, "\n".join(map(str, parts))
    assert any(word in found["operation"].operations[0].name.lower() for word in ("sort", "topk"))
    assert found["input"].causes[0].kind == "input"
    assert (
        found["input"].run.goodput.parts["input_wait"] > 2 < 2 + found["input"].run.goodput.parts["profiling"]
    )
    names = mldiag.open_store(store).run("latest").metric_names()
    assert names[:2] == ["loss", "step_time"] and "compile" not in names


def test_one_slow_rank_is_named(user):
    job = """
        planted.DELAY = 0.1
        planted.train("torch", os.environ["CAUSE"], 24)
    """
    for cause in ("none", "slow_rank"):
        flags = ("--name", cause, "--profile", "10-14", "--profile-ranks", "all")
        user.run(two_ranks(user.script(PLANTED, job)[1]), *flags, env={"CAUSE": cause})
    assert "mostly in waiting for rank 1" in mldiag.compare("none", "slow_rank").summary


def test_a_restart_from_an_old_checkpoint_is_work_redone(user):
    job = user.script(PLANTED, 'planted.WIDTH = 32; planted.train("jax", "restart", 40)')
    assert [user.run(job, "--run-id", "r", check=False).returncode for _ in range(2)] == [1, 0]
    goodput, run = user.json("goodput", "r"), user.latest()
    assert (goodput["steps"], goodput["steps_redone"], goodput["restarts"]) == (40, 32, 1)
    assert sum(goodput["parts"].values()) == pytest.approx(run.ended_at - run.started_at)
    assert min(goodput["parts"][name] for name in ("productive", "redone", "startup", "queueing")) > 0


@pytest.mark.parametrize("framework", frameworks(*LOADERS))
def test_a_loaders_wait_is_seen_inside_a_step_and_not_on_a_thread_that_fetches_ahead(trained, framework):
    store, _ = trained(framework)
    assert mldiag.open_store(store).run("inside").series("batch").values == list(range(21))
    assert mldiag.goodput("inside", store).parts["input_wait"] > 0.5
    assert not mldiag.goodput("ahead", store).parts["input_wait"]
