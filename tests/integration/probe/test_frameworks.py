"""Each framework's real profiler: exact steps, options, the script's own profiler, and the ways to crash."""

import functools

import pytest

from tests.support.models import MODELS, chrome_events, products
from tests.support.scenarios import run_scenarios, scenario
from tests.support.traces import events
from tests.support.user import warnings_in

OWN_PROFILER = {
    "torch": "torch.profiler.profile(on_trace_ready=lambda p: p.export_chrome_trace(f'own-{n}.json'))",
    "tensorflow": "tf.profiler.experimental.Profile(f'own-{n}')",
}


WINDOWS = """
    import contextlib
    with contextlib.ExitStack() as own:
        for n in mldiag.steps(range(40)):
            if n in (10, 22): own.enter_context({})
            train()
            if n in (15, 23): own.close()
    with mldiag.profile("export"): train(), train()
"""
HUNDRED = """
    import psutil
    def held():
        process = psutil.Process()
        print(process.memory_info().rss, process.num_threads(), process.num_fds())
    for n in mldiag.steps(range(222)):
        train()
        if n in (21, 221): time.sleep(0.3), held()
"""
THREE_STEPS = "for _ in mldiag.steps(range(3)): train()"
WITH_TORCH = "import torch\nfor _ in mldiag.steps(range(3)): torch.ones(2, 2) @ torch.ones(2, 2), train()"
# The script's own profiler comes last, since PyTorch's imports the compiler, which changes later captures.
SCENARIOS = {
    "jax": {
        "beside torch": scenario(WITH_TORCH, profile="1"),
        "torch chosen": scenario(WITH_TORCH, profile="1", profile_options="framework=PyTorch"),
    },
    "torch": {
        "defaults": scenario(THREE_STEPS, profile="1"),
        "options": scenario(THREE_STEPS, profile="1", profile_options="Python, memory=yes, shapes"),
        "windows": scenario(WINDOWS.format(OWN_PROFILER["torch"]), profile="2-6, 7, 12-13, 20-25, 30+3"),
    },
    "tensorflow": {
        "windows": scenario(WINDOWS.format(OWN_PROFILER["tensorflow"]), profile="2-6, 7, 12-13, 20-25, 30+3"),
    },
}


@pytest.fixture(scope="module")
def jobs_of(tmp_path_factory):
    @functools.cache
    def run(framework):
        scenarios = {"hundred": scenario(HUNDRED, profile="every 2 for 1"), **SCENARIOS[framework]}
        return run_scenarios(tmp_path_factory, MODELS[framework], scenarios)

    return run


def shares_jobs(framework):
    return pytest.mark.xdist_group(f"probe-{framework}")


def for_each(frameworks):
    return pytest.mark.parametrize(
        "framework", [pytest.param(name, marks=shares_jobs(name)) for name in frameworks]
    )


def profiled(user, parts, schedule, *flags):
    done = user.run(user.script(*parts), "--profile", schedule, *flags)
    return done, {profile.id: profile for profile in user.latest().profiles}


def held(framework, profile):
    return profile.state, profile.first_step, profile.last_step, products(framework, profile.path)


@for_each(OWN_PROFILER)
def test_windows_and_blocks_are_exact_and_stop_for_the_scripts_own_profiler(jobs_of, framework):
    done = jobs_of(framework)["windows"]
    found = done.profiles
    assert held(framework, found["steps-2-6"]) == ("done", 2, 6, 5)
    assert held(framework, found["step-7"]) == ("done", 7, 7, 1)
    assert (found["steps-12-13"].state, found["steps-12-13"].reason) == (
        "skipped",
        "the script's own profiler was running",
    )
    assert (*held(framework, found["steps-20-25"]), found["steps-20-25"].cut_off) == ("done", 20, 21, 2, True)
    assert held(framework, found["steps-30-32"]) == ("done", 30, 32, 3)
    assert held(framework, found["export-1"]) == ("done", None, None, 2)
    assert {part.profiler for part in found["step-7"].parts} == {framework}
    assert (len(list(done.user.folder.glob("own-*"))), warnings_in(done.stderr)) == (2, [])
    step_time = done.run.series("step_time")
    marked = [step for step, slowed in zip(step_time.steps, step_time.profiled, strict=True) if slowed]
    assert marked == [*range(2, 8), 20, 21, 22, 30, 31, 32]


def test_pytorchs_profiler_is_left_alone_while_it_only_warms_up(user):
    loop = """
        plan = torch.profiler.schedule(wait=5, warmup=5, active=2, repeat=1)
        save = lambda own: own.export_chrome_trace("own.json")
        with torch.profiler.profile(schedule=plan, on_trace_ready=save) as own:
            for _ in mldiag.steps(range(20)):
                train()
                own.step()
    """
    _, found = profiled(user, [MODELS["torch"], loop], "1-2, 7-8, 15")
    assert [profile.state for profile in found.values()] == ["done", "skipped", "done"]
    assert (user.folder / "own.json").read_text().count('"aten::mm"') == 2


def test_pytorch_survives_ranges_that_begin_under_one_profiler_and_end_under_the_next(user):
    loop = """
        def work(): [train() for _ in range(200)]
        for n in range(20):
            first = torch.profiler.profile() if n % 2 else mldiag.profile("first")
            first.start()
            work()
            with torch.profiler.record_function("epoch"):
                first.stop()
                del first
                second = mldiag.profile("second").start()
            work()
            second.stop()
    """
    script = user.script(MODELS["torch"], loop)
    user.run(script, env={"MALLOC_MMAP_THRESHOLD_": "4096"})
    assert [profile.state for profile in user.latest().profiles] == ["done"] * 30


def test_pytorch_survives_threads_and_forks(user):
    loop = """
        import threading
        def elsewhere(action):
            thread = threading.Thread(target=action)
            thread.start()
            return thread

        capture = mldiag.profile("stopped-elsewhere").start()
        train()
        stopping = elsewhere(capture.stop)
        while stopping.is_alive(): time.sleep(0.01)

        elsewhere(lambda: (mldiag.profile("thread-ended").start(), train())).join()

        def theirs():
            with torch.profiler.profile() as own: train()
            print(sum(event.name == "aten::mm" for event in own.events()))
        with mldiag.profile("overtaken"):
            elsewhere(theirs).join()

        with mldiag.profile("forked"):
            for _ in torch.utils.data.DataLoader(range(4), num_workers=1, multiprocessing_context="fork"):
                train()
    """
    done, found = profiled(user, [MODELS["torch"], loop], "off")
    assert done.stdout == "1\n"
    assert products("torch", found["stopped-elsewhere-1"].path) == 1
    assert products("torch", found["thread-ended-1"].path) == 1
    assert found["overtaken-1"].state == "failed"
    assert "own profiler" in found["overtaken-1"].reason
    assert products("torch", found["forked-1"].path) == 4


@shares_jobs("torch")
def test_pytorch_records_python_memory_and_shapes_only_when_asked(jobs_of):
    def recorded(name):
        found = chrome_events(jobs_of("torch")[name].profiles["step-1"].path)
        return (
            any(event.get("cat") == "python_function" for event in found),
            any(event.get("name") == "[memory]" for event in found),
            any(event.get("args", {}).get("Input Dims") == [[64, 64], [64, 64]] for event in found),
        )

    assert recorded("defaults") == (False, False, False)
    assert recorded("options") == (True, True, True)


def test_jax_traces_python_only_when_asked(user):
    script = [
        MODELS["jax"],
        "with mldiag.run(profile_options={'python': True}):\n for _ in mldiag.steps(range(3)): train()",
    ]

    def traces_python(*flags):
        path = profiled(user, script, "1", *flags)[1]["step-1"].path
        return any(name.startswith("$") for name, _ in events(path))

    assert (traces_python(), traces_python("--profile-options", "python=off")) == (True, False)


@shares_jobs("jax")
def test_the_framework_that_trains_is_profiled_and_not_one_that_only_loads_data(jobs_of):
    for name, expected in (("beside torch", "jax"), ("torch chosen", "torch")):
        profile = jobs_of("jax")[name].profiles["step-1"]
        assert (profile.parts[0].profiler, products(expected, profile.path)) == (expected, 1)


@for_each(MODELS)
def test_a_hundred_captures_in_a_row_neither_crash_nor_leak(jobs_of, framework):
    done = jobs_of(framework)["hundred"]
    found = done.profiles
    assert [profile.state for profile in found.values()] == ["done"] * 110
    assert products(framework, found["step-220"].path) == 1
    (memory, *before), (memory_after, *after) = (
        list(map(int, line.split())) for line in done.stdout.splitlines()
    )
    assert memory_after - memory < 10_000_000
    assert all(later <= earlier + 1 for earlier, later in zip(before, after, strict=True))
