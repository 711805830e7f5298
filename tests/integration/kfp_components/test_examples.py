"""The example pipelines, run and compiled as a user would."""

import sys

import pytest

from tests.support.traces import executions
from tests.support.user import BIN, ROOT


def trained_and_profiled(user, output):
    (run,) = user.runs()
    loss = run.series("loss")
    assert run.name == "train-pipeline.train"
    assert run.config == {"model": "mlp", "hidden": 128, "learning_rate": 0.02, "steps": 300}
    assert list(loss.steps) == list(range(300))
    assert loss.values[-1] < loss.values[0] / 5
    (profile,) = run.profiles
    assert (profile.state, profile.first_step, profile.last_step) == ("done", 100, 110)
    assert executions(profile.path, "train_step") == 11
    assert "steps 100-110" in next(user.folder.glob("local_outputs/*/train/mldiag_summary")).read_text()


def swept(user, output):
    rates = {run.task.index: run.config["learning_rate"] for run in user.runs()}
    assert rates == {0: 0.01, 1: 0.05, 2: 0.2}
    assert "lowest loss: 4.27e-07" in output


def followed_its_plan(user, output):
    windows = {run.name: [(p.state, p.first_step, p.last_step) for p in run.profiles] for run in user.runs()}
    assert windows == {"plan-pipeline.train": [("done", 100, 110)], "plan-pipeline.check": []}
    assert "plan: rule 1 chose 100-110 (the first run of " in output
    assert all(f"plan: {run.info().plan}" in output for run in user.runs())


def caught_the_slow_loader(user, output):
    first, second = (path.read_text() for path in sorted(user.folder.glob("local_outputs/*/*gate/report")))
    assert "no baseline" in first and second.startswith("## Regression")
    assert "mostly in waiting for input; config loader_delay 0.0 → 0.02" in output


FURTHER_CHECKS = {
    "gate_pipeline.py": caught_the_slow_loader,
    "train_pipeline.py": trained_and_profiled,
    "sweep_pipeline.py": swept,
    "plan_pipeline.py": followed_its_plan,
}


@pytest.mark.parametrize("path", sorted(ROOT.glob("example_pipelines/*.py")), ids=lambda path: path.name)
def test_example_runs_and_links_each_of_its_runs(user, path):
    output = user.call([sys.executable, path], env={"MLDIAG_CONSOLE_URL": "http://console.test"}).stdout
    assert {run.state for run in user.runs()} == {"succeeded"}
    for run in user.runs():
        assert f"http://console.test/runs/{run.id}" in output
    if path.name in FURTHER_CHECKS:
        FURTHER_CHECKS[path.name](user, output)


def test_the_demo_pipeline_exits_non_zero_when_its_task_fails(user):
    script = ROOT / "example_pipelines/train_pipeline.py"
    (user.folder / "jax.py").write_text("raise ImportError('a broken JAX')")
    done = user.call([sys.executable, script], env={"PYTHONPATH": str(user.folder)}, check=False)
    assert (done.returncode, user.latest().state) == (1, "failed")
    assert "a broken JAX" in done.stdout


def test_the_cache_key_is_the_same_whenever_and_wherever_the_pipeline_is_compiled(user):
    def compile_example(name, env):
        source = ROOT / "example_pipelines/sweep_pipeline.py"
        user.call([BIN / "kfp", "dsl", "compile", "--py", source, "--output", name], env=env)
        return (user.folder / name).read_text()

    first = compile_example("first.yaml", {})
    assert "mldiag-step" in first
    assert first == compile_example("second.yaml", {"MLDIAG_STORE": "/other", "MLDIAG_PROFILE": "5"})
