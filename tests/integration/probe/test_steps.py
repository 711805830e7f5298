"""Step time, as real processes measure it."""

import statistics

import pytest

from mldiag import metrics
from tests.support.scenarios import run_scenarios, scenario


# These read the clock inside the job and compare, so a slow machine changes nothing.
@pytest.mark.parametrize(
    ("loop", "steps"),
    [
        ("for _ in mldiag.steps(range(10)): work()", range(10)),
        ("for _ in mldiag.steps(work() for _ in range(10)): pass", range(10)),
        ("for n in range(10): mldiag.step(n); work()", range(9)),
        ("for n in range(10): work(); metrics.record('x', 1, step=n)", range(1, 10)),
        ("for n in range(10): work(); n % 3 or metrics.record('x', 1, step=n)", [3, 6, 9]),
    ],
)
def test_step_time_is_measured_and_marked_as_the_hosts(user, loop, steps):
    done = user.run(
        user.script(
            """
        def work():
            began = time.perf_counter(); time.sleep(0.05); print(time.perf_counter() - began)
    """,
            loop,
        )
    )
    series = user.latest().series(metrics.STEP_TIME)
    assert (series.steps, set(series.timing)) == (list(steps), {"host"})
    truth = statistics.median(map(float, done.stdout.split()))
    assert statistics.median(series.values) == pytest.approx(truth, rel=0.25)


def test_a_phase_is_timed_and_kept_out_of_step_time(user):
    user.run(
        user.script("""
        with mldiag.phase("all"):
            for step in mldiag.steps(range(3)):
                time.sleep(0.05)
                if step == 1:
                    with mldiag.phase("checkpoint"), mldiag.phase("upload"):
                        time.sleep(1)
    """)
    )
    run = user.latest()
    assert run.series("phase/checkpoint").steps == [1]
    assert run.series("phase/checkpoint").values[0] >= 1
    assert [0.05 <= seconds < 0.9 for seconds in run.series(metrics.STEP_TIME).values] == [True] * 3


ASYNCHRONOUS = """
    import jax, jax.numpy as jnp
    work = jax.jit(lambda m: (m := jax.lax.fori_loop(0, 20, lambda _, m: jnp.tanh(m @ m), m), m.sum()))
    matrix, loss = jax.block_until_ready(work(jnp.eye(400)))
    began = time.perf_counter()
    for step in mldiag.steps(range(21)):
        matrix, loss = work(matrix)
        {}
    loss.block_until_ready()
    print(time.perf_counter() - began)
"""


@pytest.fixture(scope="module")
def asynchronous(tmp_path_factory):
    calls = {f"every {every}": f"step % {every} or metrics.record('loss', loss)" for every in (1, 5)}
    calls["host"] = "metrics.record('lr', 0.1)"
    loops = {name: scenario(ASYNCHRONOUS.format(call)) for name, call in calls.items()}
    return run_scenarios(tmp_path_factory, "", loops)


@pytest.mark.xdist_group("probe-asynchronous")
@pytest.mark.parametrize("every", [1, 5])
def test_an_asynchronous_loop_that_records_a_device_value_gets_the_true_step_time(asynchronous, every):
    done = asynchronous[f"every {every}"]
    series = done.run.series(metrics.STEP_TIME)
    assert (series.steps, set(series.timing)) == (list(range(0, 21, every)), {"device"})
    total = series.values[0] + every * sum(series.values[1:])
    assert total == pytest.approx(float(done.stdout), rel=0.15)
    assert done.user.json("show", done.run.id)["step_timing"] == "device"


@pytest.mark.xdist_group("probe-asynchronous")
def test_an_asynchronous_loop_without_a_device_value_is_marked_host_timed(asynchronous):
    done = asynchronous["host"]
    assert {point["timing"] for point in done.user.json("metrics", done.run.id, metrics.STEP_TIME)} == {
        "host"
    }
    assert "(host-timed)" in done.stderr


def test_a_second_process_of_a_rank_moves_only_its_own_points(user):
    script = user.script("""
        metrics.record("baseline", 1)
        for _ in mldiag.steps(range(int(sys.argv[1]), int(sys.argv[1]) + 2)): pass
    """)
    user.run(["sh", "-c", '"$@" 10; "$@" 50', "sh", *script])
    assert user.latest().series("baseline").steps == [10, 50]


def test_the_headline_step_time_is_the_steady_one(user):
    done = user.run(
        user.script("""
        for step in mldiag.steps(range(30)):
            began = time.perf_counter()
            time.sleep(1.0 if step in (0, 29) else 0.02)
            print(time.perf_counter() - began)
    """)
    )
    usual = sorted(map(float, done.stdout.split()))[:-2]
    assert 0.02 <= user.latest().last_metrics[metrics.STEP_TIME] <= 1.5 * usual[-1] < 1.0
