"""What a script records comes back exactly, from real processes."""

import math
from importlib.metadata import version

import pytest

from tests.support.models import CHANGING_VALUES
from tests.support.user import warnings_in


def points(run, name, **choice):
    series = run.series(name, **choice)
    return list(zip(series.steps, series.values, strict=True))


def test_importing_loads_nothing_heavy_and_calls_outside_a_run_do_nothing(user):
    script = user.script(
        """
        for step in mldiag.steps(range(3)):
            with mldiag.phase("x"), mldiag.profile("y"):
                metrics.record({"loss": step})
        mldiag.step(7)
        foreign = [m for m in sys.modules.values() if "-packages" in (getattr(m, "__file__", None) or "")]
        print(step, [m.__name__ for m in foreign if m.__name__ not in before and "mldiag" not in m.__name__])
    """,
        prelude="import sys\nbefore = set(sys.modules)\nimport mldiag\nfrom mldiag import metrics\n",
    )
    done = user.call(script)
    assert (done.stdout, done.stderr) == ("2 []\n", "")
    assert not user.store.exists()


def test_numbers_of_every_kind_are_kept(user):
    done = user.run(
        user.script("""
        import decimal, fractions, numpy as np
        array = np.array([2.5])
        values = {
            "nan": float("nan"), "inf": float("inf"), "bool": True, "big": 2**53, "huge": -10**400,
            "f32": np.float32(0.1), "i64": np.int64(7), "np_bool": np.True_,
            "0d": np.array(1.5), "one": array,
            "decimal": decimal.Decimal("0.25"), "fraction": fractions.Fraction(1, 2), "tiny": 5e-324,
        }
        metrics.record(values, step=np.int64(2**40))
        array[0] = 0
    """)
    )
    run = user.latest()
    assert math.isnan(run.series("nan").values[0])
    expected = {
        "inf": math.inf,
        "bool": 1,
        "big": 2**53,
        "huge": -math.inf,
        "f32": 0.10000000149011612,
        "i64": 7,
    }
    expected |= {"np_bool": 1, "0d": 1.5, "one": 2.5, "decimal": 0.25, "fraction": 0.5, "tiny": 5e-324}
    assert {name: points(run, name) for name in expected} == {n: [(2**40, v)] for n, v in expected.items()}
    assert warnings_in(done.stderr) == []
    assert [user.json("metrics", "latest", name)[0]["value"] for name in ("nan", "huge")] == [
        "NaN",
        "-Infinity",
    ]


def test_jax_values_are_kept_though_donated_and_record_does_not_wait_for_them(user):
    done = user.run(
        user.script("""
        import functools, jax, jax.numpy as jnp

        @functools.partial(jax.jit, donate_argnums=(0, 1))
        def advance(total, count, matrix):
            work = jax.lax.fori_loop(0, 20, lambda _, m: jnp.tanh(m @ m), matrix).sum()
            return total + 1 + (work > 1e30), count + 1

        total, count, matrix, unfinished = jnp.zeros(()), jnp.zeros((), jnp.int32), jnp.eye(400), []
        for step in mldiag.steps(range(300)):
            total, count = advance(total, count, matrix)
            dispatched = not total.is_ready()  # on a CPU, JAX sometimes runs a step at once
            metrics.record({"total": total, "count": count})
            if dispatched:
                unfinished.append(not total.is_ready())
            if len(unfinished) == 12:
                break
        print(step + 1, sum(unfinished))
    """)
    )
    run = user.latest()
    steps, unfinished = map(int, done.stdout.split())
    assert points(run, "total") == points(run, "count") == [(step, step + 1) for step in range(steps)]
    assert unfinished >= 6
    assert warnings_in(done.stderr) == []


def test_jax_values_on_several_devices_are_kept_and_a_tracer_is_refused(user):
    script = user.script("""
        import jax, jax.numpy as jnp
        everywhere = jax.NamedSharding(jax.make_mesh((2,), ("x",)), jax.sharding.PartitionSpec())
        first, second = (jax.device_put(jnp.bfloat16(n), device) for n, device in enumerate(jax.devices()))
        both = jax.device_put(3.0, everywhere)
        metrics.record({"first": first + 1, "second": second + 1, "both": both + 1})
        jax.jit(lambda x: metrics.record("traced", x))(1.0)
    """)
    done = user.run(script, env={"XLA_FLAGS": "--xla_force_host_platform_device_count=2"})
    assert user.latest().last_metrics == {"first": 1, "second": 2, "both": 4}
    assert ["being traced" in warning for warning in warnings_in(done.stderr)] == [True]


def test_torch_values_are_kept_though_changed_and_no_graph_stays_alive(user):
    done = user.run(user.script("device = 'cpu'", CHANGING_VALUES))
    assert points(user.latest(), "counter") == [(step, step) for step in range(5)]
    assert points(user.latest(), "loss") == [(step, 12) for step in range(5)]
    assert all(line.startswith(("mldiag: run", "mldiag: found")) for line in done.stderr.splitlines())


def test_names_come_back_exactly_and_never_become_paths(user):
    names = [
        "a/b",
        "a.b",
        "a_b",
        "A/B",
        "../../up",
        "[bold]x[/bold]",
        "<b>\"'",
        "损失",
        "a\nb",
        "\udc80",
        "x" * 900,
    ]
    names += ["step_time", "system/host/cpu_percent"]
    script = user.script(f"""
        for step in mldiag.steps(range(2)):
            metrics.record({{name: float(at) for at, name in enumerate({names!a})}})
    """)
    user.run(script, "--run-id", "../Run 1", "--attempt", "../a", "--host", "/etc/x", "--name", "[red]n")
    run = user.latest()
    assert [run.series(name).values for name in names] == [[at, at] for at in range(len(names))]
    assert set(names) <= set(user.json("metrics", "../Run 1"))
    assert (run.id, run.attempts[0].id, run.hosts[0].name) == ("../Run 1", "../a", "/etc/x")
    assert "[bold]x[/bold]" in user.mldiag("show", "[red]n").stdout
    assert sorted(path.name for path in user.folder.iterdir()) == ["store", "train.py", "xdg"]
    assert [path.parent.name for path in user.store.glob("*/*/status")] == [
        run.tensorboard_dir.split("/")[-2]
    ]


WORKERS = """
    import multiprocessing, subprocess, threading

    def work(name):
        for step in range(3000):
            metrics.record({name: step, "shared": 1}, step=step)

    def main():
        metrics.record("parent", 1)
        threads = [threading.Thread(target=work, args=(f"thread{n}",)) for n in range(3)]
        [thread.start() for thread in threads]
        kinds = [multiprocessing.get_context(kind) for kind in ("fork", "fork", "spawn")]
        workers = [kind.Process(target=work, args=(f"worker{n}",)) for n, kind in enumerate(kinds)]
        [worker.start() for worker in workers]
        helper = "import mldiag\\nwith mldiag.run(): mldiag.metrics.record('helper', 1)"
        subprocess.run([sys.executable, "-c", helper], check=True)
        if os.fork() == 0:
            metrics.record("leaver", 1)
            sys.exit(3)  # through the with block, and through the exit hooks
        [each.join() for each in threads + workers]
        os.wait()
        with multiprocessing.get_context("fork").Pool(1):  # it ends its worker with SIGTERM
            pass
        assert mldiag.open_store().run("latest").state == "running"
        metrics.record("parent", 2)

    if __name__ == "__main__":
        with mldiag.run():
            while not mldiag.open_store().runs():
                time.sleep(0.05)
            main()
"""


@pytest.mark.parametrize("wrapped", [True, False], ids=["wrapped", "sidecar"])
def test_threads_forks_and_helpers_lose_and_double_nothing(user, wrapped):
    (user.run if wrapped else user.call)(user.script(WORKERS))
    (run,) = user.runs()
    assert run.state == "succeeded"
    for name in [f"{kind}{n}" for kind in ("thread", "worker") for n in range(3)]:
        assert points(run, name) == [(step, step) for step in range(3000)]
    assert len(run.series("shared")) == 18000
    assert [run.series(name).values for name in ("parent", "helper", "leaver")] == [[1, 2], [1], [1]]


def test_record_is_safe_in_a_signal_handler(user):
    done = user.run(
        user.script("""
        import itertools
        ticks = itertools.count()
        signal.signal(signal.SIGALRM, lambda *_: metrics.record({"tick": next(ticks)}))
        signal.setitimer(signal.ITIMER_REAL, 0.0001, 0.0005)
        for step in range(150_000):
            metrics.record({"loss": step, "b": 0.0, "c": 0.0}, step=step)
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(next(ticks))
    """)
    )
    run = user.latest()
    assert run.series("loss").values == list(range(150_000))
    assert sorted(run.series("tick").values) == list(range(int(done.stdout)))
    assert int(done.stdout) > 50


def test_an_exception_from_the_jobs_signal_handler_is_never_swallowed(user):
    done = user.run(
        user.script("""
        import decimal
        def interrupt(*_):
            raise ValueError
        signal.signal(signal.SIGALRM, interrupt)
        for caught in range(1, 301):
            deadline = time.monotonic() + 5
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.0003)
                while time.monotonic() < deadline:
                    metrics.record({"a": 1.0})
                    metrics.record({"b": decimal.Decimal(1)})
                sys.exit("swallowed")
            except ValueError:
                pass
        print(caught)
    """)
    )
    assert done.stdout == "300\n"


@pytest.mark.parametrize("wrapped", [True, False], ids=["wrapped", "sidecar"])
def test_a_loop_imports_nothing_because_an_import_can_swallow_a_handlers_exception(user, wrapped):
    script = user.script("""
        with mldiag.run():
            files = set()
            sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
            for _ in mldiag.steps(range(3)):
                mldiag.metrics.record("loss", 1)
                with mldiag.phase("evaluation"), mldiag.profile("block"):
                    mldiag.step()
            sys.setprofile(None)
            print([file for file in files if "importlib" in file], len(files) > 3)
    """)
    assert (user.run if wrapped else user.call)(script).stdout == "[] True\n"


def test_an_exception_from_a_handler_that_first_removes_itself_is_not_swallowed(user):
    user.run(
        user.script("""
        def interrupt(*_):
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            raise LookupError
        for _ in range(100):
            signal.signal(signal.SIGALRM, interrupt)
            deadline = time.monotonic() + 5
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.001)
                for _ in mldiag.steps(range(10**9)):
                    assert time.monotonic() < deadline, "swallowed"
            except LookupError:
                pass
    """)
    )


@pytest.mark.parametrize(
    "start", ["train()", "(p := get_context('fork').Process(target=train)).start(); p.join()"]
)
def test_values_under_a_mesh_that_are_still_queued_at_the_end_are_kept(user, start):
    if version("jax").startswith("0.6."):
        pytest.skip("the JAX of Python 3.10 has no set_mesh")
    script = user.script(
        """
        from multiprocessing import get_context
        def train():
            import jax, jax.numpy as jnp
            work = jax.jit(lambda m, n: n + (jax.lax.fori_loop(0, 30, lambda _, m: m @ m, m).sum() < 0))
            with jax.set_mesh(jax.make_mesh((2,), ("x",))):
                matrix = jnp.eye(300)
                for step in mldiag.steps(range(10)):
                    metrics.record("loss", work(matrix, step))
    """,
        start,
    )
    done = user.run(script, env={"XLA_FLAGS": "--xla_force_host_platform_device_count=2"})
    assert (user.latest().series("loss").values, warnings_in(done.stderr)) == (list(range(10)), [])


def test_each_rank_has_its_own_series_and_the_lowest_is_the_default(user):
    script = user.script("metrics.record('loss', 10 + int(os.environ['RANK']), step=0)")
    user.run(["sh", "-c", 'for r in 3 2 1 0; do RANK=$r "$@" & done; wait', "sh", *script])
    run = user.latest()
    assert run.hosts[0].ranks == [0, 1, 2, 3]
    assert run.series("loss").values == [10] == [run.last_metrics["loss"]]
    assert [run.series("loss", rank=rank).values for rank in (1, 3)] == [[11], [13]]
