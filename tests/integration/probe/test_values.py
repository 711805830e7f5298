"""Nested, distributed and lazy values: what can be read whole is kept, and nothing else is started."""

import json
import os
import types

import pytest

from mldiag.probe.recording.values import SortedValues
from tests.support.user import two_ranks, warnings_in


def test_nested_mappings_give_paths(user):
    done = user.run(
        user.script("""
        import collections, types
        for step in range(3):
            classes = collections.OrderedDict({0: 0.5, "tumour": types.MappingProxyType({"core": step})})
            metrics.record({"loss": 1, "val": {"dice": 0.8, "by_class": classes, "none": {}}}, step=step)
        metrics.record("test", {"dice": 0.7})
    """)
    )
    expected = {
        "loss": 1,
        "val/dice": 0.8,
        "val/by_class/0": 0.5,
        "val/by_class/tumour/core": 2,
        "test/dice": 0.7,
    }
    assert {name: user.latest().last_metrics.get(name) for name in expected} == expected
    assert (user.latest().series("val/by_class/tumour/core").steps, warnings_in(done.stderr)) == (
        [0, 1, 2],
        [],
    )


def test_a_wrong_entry_of_a_nested_mapping_costs_only_itself():
    class Config(dict):
        def __getitem__(self, key):
            return super().__getitem__(key) if key != "missing" else 1 / 0

    loop, shared, deep = {"fine": 1}, {"x": 2}, 3
    loop["again"] = loop
    for _ in range(400):
        deep = {"d": deep}
    values = {"a/x": 4, "a": shared, "b": shared, "loop": loop, "c": Config(missing=0, text="5", fine=6)}
    found = SortedValues(types.MappingProxyType({**values, **deep}), set())
    assert found.known == {"a/x": 4, "b/x": 2, "loop/fine": 1, "c/fine": 6, "/".join("d" * 400): 3}
    assert set(found.refused) == {"a/x", "loop/again", "c/missing", "c/text"}


def test_a_dtensor_is_kept_only_where_it_is_whole_and_no_collective_is_started(user):
    _, script = user.script("""
        import json, torch, torch.distributed as dist
        from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, init_device_mesh
        from torch.distributed.tensor.debug import CommDebugMode
        dist.init_process_group("gloo")
        mesh, rank = init_device_mesh("cpu", (2,)), dist.get_rank()
        wide = init_device_mesh("cpu", (2, 1))
        slopes = DTensor.from_local(torch.tensor([3.0 + rank]), mesh, [Shard(0)])
        values = {
            "loss": torch.tensor(2.0),
            "norm": torch.linalg.vector_norm(slopes),
            "sum": DTensor.from_local(torch.tensor(1.0), mesh, [Partial()]),
            "replicated": DTensor.from_local(torch.tensor(7.0), mesh, [Replicate()]),
            "sum_of_one": DTensor.from_local(torch.tensor(8.0), wide, [Replicate(), Partial()]),
            "meta": torch.ones((), device="meta"),
        }
        values["full_norm"] = values["norm"].full_tensor()
        if rank == 0:
            with CommDebugMode() as collectives:
                metrics.record(values)
            print(collectives.get_total_counts())
        dist.barrier()
        dist.destroy_process_group()
    """)
    done = user.run(two_ranks(script), env={"GLOO_SOCKET_IFNAME": "lo"})
    assert user.latest().last_metrics == {"loss": 2, "replicated": 7, "sum_of_one": 8, "full_norm": 5}
    assert done.stdout.splitlines()[-1] == "0"
    assert ["full_tensor()" in warning for warning in warnings_in(done.stderr)] == [True, True, False]


def test_jaxs_partial_sum_and_a_donated_array_cost_only_themselves(user):
    script = user.script("""
        import jax, jax.numpy as jnp
        from jax.sharding import AxisType, PartitionSpec as P
        mesh = jax.make_mesh((2,), ("x",), axis_types=(AxisType.Explicit,))
        gone = jnp.ones(())
        gone.delete()
        with jax.set_mesh(mesh):
            rows = jax.device_put(jnp.arange(4.0), P("x"))
            partial = jax.jit(lambda r: jnp.einsum("i,i->", r, r, out_sharding=P(unreduced={"x"})))(rows)
            metrics.record({"partial": partial, "gone": gone, "whole": (rows * rows).sum(), "host": 1})
    """)
    done = user.run(script, env={"XLA_FLAGS": "--xla_force_host_platform_device_count=2"})
    assert user.latest().last_metrics == {"whole": 14, "host": 1}
    assert [warning.split("'")[1] for warning in warnings_in(done.stderr)] == ["partial", "gone"]


def test_torch_xlas_values_add_no_execution(user):
    python = os.environ.get("TORCH_XLA_PYTHON")
    if not python:
        pytest.skip(
            "TORCH_XLA_PYTHON does not name an interpreter with torch_xla, which pins an older PyTorch"
        )
    _, script = user.script("""
        import torch, torch_xla, torch_xla.debug.metrics as counters
        record = metrics.record if sys.argv[1:] else lambda *_, **__: None
        total, matrix = torch.zeros((), device="xla"), torch.eye(256).to("xla")
        torch_xla.sync()
        for step in range(8):
            loss = (matrix @ matrix).sum() + total
            total += 1
            record({"lazy": loss, "lazy_total": total}, step=step)
            torch_xla.sync()
            record({"computed": loss, "computed_total": total}, step=step)
            torch_xla.sync()
        record({"never": total * 2, "host": 1})
        time.sleep(0.5)
        torch_xla.core.xla_model.wait_device_ops()
        print(counters.metric_data("ExecuteTime")[0])
    """)
    alone, done = (user.run([python, script, *flag], env={"PJRT_DEVICE": "CPU"}) for flag in ([], ["record"]))
    run = user.latest()
    assert json.loads(done.stdout) == json.loads(alone.stdout)
    assert run.series("lazy").values == run.series("computed").values == [256 + n for n in range(8)]
    assert run.series("lazy_total").values == run.series("computed_total").values == [1 + n for n in range(8)]
    assert ["'never'" in warning for warning in warnings_in(done.stderr)] == [True]


def test_nested_names_tell_training_from_validation(user):
    user.run(
        user.script("""
        for step in range(6):
            metrics.record({"loss": {"train": step}}, step=step)
            if step % 3 == 2:
                metrics.record({"loss": {"val": step}}, step=step // 3 + 30)
    """)
    )
    run = user.latest()
    assert (run.step, run.series("loss/val").steps) == (5, [30, 31])
