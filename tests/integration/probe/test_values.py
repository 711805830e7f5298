"""Distributed and lazy values: what can be read whole is kept, and nothing else is started."""

import json
import os

import pytest

from tests.support.user import two_ranks, warnings_in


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
