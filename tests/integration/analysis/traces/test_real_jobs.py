"""Jobs whose bottleneck is known. A loaded machine only makes things slower, so times are bounded below."""

import gzip
import json
from pathlib import Path

import pytest

from mldiag.analysis import profile_summaries
from mldiag.viewers.ports import free_port
from tests.support.chrome_traces import rows, xprof_tool
from tests.support.user import BIN

LONG_EXIT_WAIT = {"MLDIAG_EXIT_WAIT": "300"}


def summaries(user):
    run = user.latest()
    found = [profile_summaries(run, profile) for profile in run.profiles]
    assert run.problems == []
    return found


def top(summary):
    return summary.operations[0].name, summary.operations[0].count


def adds_up(summary):
    parts = (summary.input_time, summary.compute_time, summary.communication_time)
    whole = summary.steps * summary.step_time if summary.steps else summary.duration
    is_divided = summary.time.seconds == pytest.approx(whole)
    return is_divided and sum(filter(None, parts)) <= summary.duration + 1e-9


def test_pytorch_with_a_slow_loader_and_then_a_large_product(user):
    script = """
        import torch

        class Slow(torch.utils.data.Dataset):
            def __len__(self):
                return 100

            def __getitem__(self, index):
                time.sleep(0.1)
                return torch.ones(8)

        batches, large = iter(torch.utils.data.DataLoader(Slow(), batch_size=2)), torch.ones(1500, 1500)
        for step in mldiag.steps(range(9)):
            if step < 5:
                next(batches).sum()
            else:
                torch.matmul(large, large)
    """
    flags = ("--host", "h", "--profile", "1-3, 6-7", "--profile-options", "python,shapes,memory")
    log = user.run(user.script(script), *flags, env=LONG_EXIT_WAIT).stderr
    (loading,), (multiplying,) = summaries(user)
    assert (loading.steps, top(loading), loading.communication_time) == (3, ("DataLoader", 3), None)
    assert loading.input_time >= 0.6 > loading.compute_time and loading.step_time >= 0.2 and adds_up(loading)
    assert (multiplying.steps, top(multiplying), multiplying.input_time) == (2, ("aten::mm", 2), None)
    assert [(each.part, each.where.function) for each in loading.time.hotspots[:1]] == [
        ("input", "__getitem__")
    ]
    assert "function __getitem__ (train.py:" in " ".join(user.mldiag("profiles", "latest").stdout.split())
    assert "profile steps-1-3: step time " in log and "profile steps-6-7: top operations: aten::mm " in log

    folder = Path(user.latest().profiles[1].path)
    assert {path.name for path in folder.iterdir()} == {
        f"h-rank0.{end}" for end in ("xplane.pb", "trace.json.gz", "summary.json")
    }
    original = json.loads(gzip.decompress((folder / "h-rank0.trace.json.gz").read_bytes()))["traceEvents"]
    products = [event["dur"] for event in original if event["name"] == "aten::mm"]
    xplane = folder / "h-rank0.xplane.pb"
    (listed,) = [
        row for row in rows(xprof_tool(xplane, "framework_op_stats")[0]) if row["operation"] == "aten.mm"
    ]
    assert (listed["occurrences"], listed["total_time"]) == (2, pytest.approx(sum(products)))
    assert listed["total_self_time"] == pytest.approx(multiplying.operations[0].self_time * 1e6)
    assert [row["stepnum"] for row in rows(xprof_tool(xplane, "overview_page")[1])] == ["train 6", "train 7"]
    memory = xprof_tool(xplane, "memory_profile")["memoryProfilePerAllocator"]["CPU"]["profileSummary"]
    assert int(memory["peakStats"]["peakBytesInUse"]) >= 1500 * 1500 * 4
    counters = [
        event for event in xprof_tool(xplane, "trace_viewer@")["traceEvents"] if event.get("ph") == "C"
    ]
    assert max(size for curve in counters for _, size in curve["entries"]) >= 1500 * 1500 * 4
    assert b"[[1500, 1500], [1500, 1500]]" in xplane.read_bytes()


def test_a_capture_of_a_loaders_step_holds_the_wait_for_its_batch(user):
    script = """
        import torch
        loader = torch.utils.data.DataLoader(range(4), collate_fn=lambda _: time.sleep(0.1))
        for _ in range(2):
            for _ in mldiag.steps(loader):
                torch.ones(1)
                with mldiag.phase("evaluation"): torch.rand(9).sort()
    """
    user.run(user.script(script), "--profile", "2, 5-7", env=LONG_EXIT_WAIT)
    found = [(summary.steps, top(summary)) for (summary,) in summaries(user)]
    assert found == [(1, ("DataLoader", 1)), (3, ("DataLoader", 3))]
    assert not [o for (summary,) in summaries(user) for o in summary.operations if o.name == "aten::sort"]
    points = user.json("metrics", "latest", "step_time")
    assert [point["step"] for point in points if point["profiled"]] == [2, 5, 6, 7]


def test_of_two_gloo_ranks_the_quick_one_waits_for_the_other(user):
    script = """
        import torch
        import torch.distributed as dist

        dist.init_process_group("gloo")
        peers = dist.FileStore("peers", 2)
        for step in mldiag.steps(range(5)):
            if dist.get_rank() == 0:
                work = dist.all_reduce(torch.ones(4), async_op=True)
                peers.set(str(step), "waiting")
                work.wait()
            else:
                peers.wait([str(step)])
                time.sleep(0.3)
                dist.all_reduce(torch.ones(4))
        dist.destroy_process_group()
    """
    torchrun = [
        BIN / "torchrun",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    flags = ("--host", "h", "--profile", "1-3", "--profile-ranks", "all")
    env = {**LONG_EXIT_WAIT, "GLOO_SOCKET_IFNAME": "lo"}
    log = user.run([*torchrun, user.script(script)[1]], *flags, env=env).stderr
    ((quick, slow),) = summaries(user)
    assert (quick.rank, slow.rank, quick.steps, top(quick)) == (0, 1, 3, ("gloo:all_reduce", 3))
    assert quick.communication_time > 0.6 and adds_up(quick)
    assert slow.duration - slow.communication_time >= 0.9
    assert "profile steps-1-3: rank 0: top operations: gloo:all_reduce " in log

    (shown,) = user.json("profiles", "latest")
    assert [part["summary"]["rank"] for part in shown["parts"]] == [0, 1]
    assert shown["summary"] == shown["parts"][0]["summary"]
    text = user.mldiag("profiles", "latest").stdout
    assert "rank 0 on h, CPU: step time" in text
    assert [line.split()[:4] for line in text.splitlines() if line.startswith("h ")] == [
        ["h", "0", "done", "1-3"],
        ["h", "1", "done", "1-3"],
    ]


def test_tensorflow_with_a_slow_input_and_then_a_large_product(user):
    script = """
        import tensorflow as tf
        from tensorflow.python.data.experimental.ops.testing import sleep

        batches = iter(tf.data.Dataset.range(100).apply(sleep(200_000)).map(lambda n: tf.cast(n, tf.float32)))
        consume, large = tf.function(lambda batches: next(batches) + 1), tf.ones((1500, 1500))
        square = tf.function(lambda x: x @ x)
        for step in mldiag.steps(range(10)):
            if step < 6:
                consume(batches) if step % 2 == 0 else next(batches)
            else:
                square(large) if step % 2 == 0 else large @ large
    """
    user.run(user.script(script), "--profile", "2-4, 7-8", env=LONG_EXIT_WAIT)
    (loading,), (multiplying,) = summaries(user)
    assert (loading.steps, top(loading)) == (3, ("IteratorGetNext", 3))
    assert loading.input_time > 0.3 > loading.compute_time and adds_up(loading)
    assert (multiplying.steps, top(multiplying), multiplying.input_time) == (2, ("MatMul", 2), None)


def test_jax_without_waiting_and_then_with_a_collective(user):
    script = """
        import jax

        @jax.jit
        def square(x):
            return x @ x

        total = jax.pmap(lambda x: jax.lax.psum(x, "devices"), "devices")
        large, parts = jax.numpy.ones((1500, 1500)), total(jax.numpy.ones((2, 8)))
        for step in mldiag.steps(range(9)):
            if step < 5:
                with jax.profiler.StepTraceAnnotation("train", step_num=step):
                    result = square(large)
            else:
                total(parts).block_until_ready()
    """
    env = {**LONG_EXIT_WAIT, "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    user.run(user.script(script), "--profile", "1-3, 6-7", env=env)
    (multiplying,), (summing,) = summaries(user)
    assert (multiplying.steps, multiplying.input_time, multiplying.communication_time) == (3, None, None)
    assert top(multiplying)[0].startswith("jit_square/") and top(multiplying)[1] == 3
    # 7 GFLOP a step take longer than this on any processor, and their dispatch does not.
    assert multiplying.step_time >= multiplying.compute_time / 3 > 0.002
    assert summing.communication_time > 0 and adds_up(summing)
