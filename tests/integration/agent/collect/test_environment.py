"""What is found about a job, and that the job's own environment is left alone."""

import json
import os
import platform
import sys
from importlib.metadata import version

import pytest


@pytest.mark.parametrize("body", ["metrics.record('x', 1)", "pass"], ids=["records", "unmodified"])
def test_a_run_knows_what_it_ran_with(user, body):
    script = user.script(body)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init", "-q"], ["add", "train.py"], ["commit", "-qm", "first"]):
        user.call([*git, *step])
    variables = {"XLA_FLAGS": "--xla_dump_to=x", "CUDA_VISIBLE_DEVICES": "3", "MLDIAG_IMAGE": "trainer:1"}
    variables["TF_VAR_database"] = "terraform"
    user.run(script, "--config", "lr=3e-4", "--config", "optimizer=adam", env=variables, cwd="/")
    shown = user.json("show", "latest")
    found = shown["environment"]
    assert shown["config"] == {"lr": 3e-4, "optimizer": "adam"}
    assert (found["command"], found["image"]) == (script, "trainer:1")
    assert found["python"]["version"] == platform.python_version()
    assert found["packages"]["jax"] == version("jax")
    commit = user.call([*git, "rev-parse", "HEAD"]).stdout.strip()
    repository = {"checkout": str(user.folder), "folder": ".", "first_commit": commit}
    assert found["git"] == {"commit": commit, "dirty": False, **repository}
    assert (found["flags"]["XLA_FLAGS"], found["flags"]["CUDA_VISIBLE_DEVICES"]) == ("--xla_dump_to=x", "3")
    assert "TF_VAR_database" not in found["flags"]
    assert found["host"]["cpus"] == os.cpu_count()


def test_another_interpreter_sees_mldiag_and_nothing_else_new(user):
    user.call([sys.executable, "-m", "venv", "--without-pip", "bare"])
    (user.folder / "site").mkdir()
    (user.folder / "site/sitecustomize.py").write_text("import sys; sys.customized = True")
    script = user.script("""
        import json, pkgutil
        with mldiag.run(name="bare"):
            metrics.record("loss", 1)
        print(json.dumps([sys.customized, sorted({module.name for module in pkgutil.iter_modules()})]))
    """)[1]
    python, variables = user.folder / "bare/bin/python", {"PYTHONPATH": str(user.folder / "site")}
    listing = "import pkgutil; print(*(module.name for module in pkgutil.iter_modules()))"
    before = user.call([python, "-c", listing], env=variables).stdout.split()
    customized, modules = json.loads(user.run([python, script], env=variables).stdout)
    assert (customized, set(modules) - set(before)) == (True, {"mldiag"})
    run = user.latest()
    assert (run.name, run.last_metrics, run.environment["packages"]) == ("bare", {"loss": 1}, {})


@pytest.mark.parametrize("trouble", [{"MLDIAG_DISABLE": "1"}, {"MLDIAG_SPOOL_DIR": os.devnull + "/spool"}])
def test_another_interpreter_can_still_import_mldiag_without_diagnostics(user, trouble):
    user.call([sys.executable, "-m", "venv", "--without-pip", "bare"])
    script = user.script("with mldiag.run(): metrics.record('loss', 1); print('ran')")[1]
    variables = {**trouble, "TMPDIR": str(user.folder)}
    assert user.run([user.folder / "bare/bin/python", script], env=variables).stdout == "ran\n"


def test_only_two_variables_are_added(user):
    user.env = {name: value for name, value in user.env.items() if not name.startswith(("LC_", "LANG"))}
    plain, wrapped = (set(start(["env", "-0"]).stdout.split("\0")) for start in (user.call, user.run))
    assert {entry.partition("=")[0] for entry in plain ^ wrapped} == {"MLDIAG_RUN_SPOOL", "PYTHONPATH"}


def test_a_sidecar_leaves_the_process_as_it_found_it(user):
    (user.folder / "psutil.py").write_text("raise ImportError('the job has a module of this name')")
    user.call(
        user.script("""
        import random, threading
        def state():
            descriptors = {n: os.fstat(n).st_ino for n in range(50) if os.path.exists(f"/dev/fd/{n}")}
            return dict(os.environ), descriptors, random.getstate(), threading.active_count(), sys.path[:]
        before = state()
        for name in ("first", "second"):
            with mldiag.run(name=name):
                metrics.record("x", 1)
                try:
                    os.wait()
                except ChildProcessError:
                    print("no children")
        assert state() == before
    """)
    )
    assert [(run.name, run.state) for run in user.runs()] == [("second", "succeeded"), ("first", "succeeded")]
    assert [line.text for line in user.latest().logs()] == ["no children"]


@pytest.mark.parametrize("wrapped", [True, False], ids=["wrapped", "sidecar"])
def test_the_off_switch_leaves_no_trace(user, wrapped):
    script = user.script("with mldiag.run(): metrics.record('x', 1); print('ran'); sys.exit(4)")
    done = (user.run if wrapped else user.call)(script, env={"MLDIAG_DISABLE": "1"}, check=False)
    assert (done.returncode, done.stdout, done.stderr) == (4, "ran\n", "")
    assert not user.store.exists()
