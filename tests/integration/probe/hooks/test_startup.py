"""Every interpreter of a job attaches to its run as it starts, and is otherwise left as it was."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from mldiag import metrics
from mldiag.viewers.ports import free_port
from tests.support.scenarios import torch_folder
from tests.support.user import BIN, MLDIAG, warnings_in

# Using a parser loads the probe only in a process that was attached as it started.
ATTACHED = (
    "import argparse, sys; argparse.ArgumentParser(); "
    "print(getattr(sys.modules.get('mldiag.probe.current'), 'recorder', None) is not None)"
)
ASK = [sys.executable, "-c", ATTACHED]
LOOPBACK = "lo" if sys.platform == "linux" else "lo0"
TRAINING = """
    import torch
    model = torch.nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters())
    for _ in range(4):
        model(torch.ones(3)).backward()
        optimizer.step()
"""


def site(user, name, code):
    (user.folder / name).mkdir()
    (user.folder / name / "sitecustomize.py").write_text(code)
    return str(user.folder / name)


def test_a_process_that_does_nothing_is_attached_and_leaves_no_rank(user):
    script = user.script(
        "import os; print(os.listdir(os.environ['MLDIAG_RUN_SPOOL'] + '/rows'))", ATTACHED, prelude=""
    )
    assert user.run(["sh", "-c", '"$@" && "$@"', "sh", *script]).stdout == "[]\nTrue\n" * 2
    assert user.latest().writers()[0].ranks == []


def test_an_existing_sitecustomize_runs_once_and_keeps_its_name(user):
    # It hands over to the next one on the path, as tracing agents do.
    chaining = """import os, sys
print("first")
sys.path.remove(os.path.dirname(__file__))
own = sys.modules.pop("sitecustomize")
import sitecustomize
sys.modules["sitecustomize"], name = own, "first"
"""
    path = os.pathsep.join([site(user, "a", chaining), site(user, "b", "print('second')")])
    command = [sys.executable, "-c", f"import sitecustomize; print(sitecustomize.name); {ATTACHED}"]
    shell = ["sh", "-c", f'PYTHONPATH="$PYTHONPATH:{path}" "$@"', "sh", *command]
    assert user.run(shell).stdout.split() == ["first", "second", "first", "True"]


def test_a_failing_sitecustomize_is_reported_as_without_mldiag(user):
    path = site(user, "a", "raise ValueError('theirs')")
    done = user.run(["sh", "-c", f'PYTHONPATH="$PYTHONPATH:{path}" "$@"', "sh", *ASK])
    assert (done.stdout, done.stderr.count("ValueError: theirs")) == ("True\n", 1)


def test_the_jobs_modules_may_have_standard_names(user):
    (user.folder / "library").mkdir()
    (user.folder / "library/dataclasses.py").write_text("print('their dataclasses')")
    (user.folder / "queue.py").write_text("print('their queue')")
    script = user.script("print('start')\nimport queue, dataclasses", ATTACHED, prelude="")
    done = user.run(["sh", "-c", 'PYTHONPATH="$PYTHONPATH:library" "$@"', "sh", *script])
    assert done.stdout == "start\ntheir queue\ntheir dataclasses\nTrue\n"


@pytest.mark.parametrize("variable", ["MLDIAG_RUN_SPOOL=/gone", "MLDIAG_DISABLE=1"])
def test_a_process_without_a_run_loads_nothing(user, variable):
    code = f"{ATTACHED}; print('mldiag' in sys.modules)"
    done = user.run(["env", variable, sys.executable, "-c", code])
    assert (done.stdout, warnings_in(done.stderr)) == ("False\nFalse\n", [])


def test_a_nested_run_has_its_own_processes(user):
    path = site(user, "a", "import sys; sys.runs = getattr(sys, 'runs', 0) + 1")
    inner = user.script("metrics.record('runs', sys.runs)")
    user.run([MLDIAG, "run", "--name", "inner", "--", *inner], "--name", "outer", env={"PYTHONPATH": path})
    assert {run.name: run.last_metrics for run in user.runs()} == {"inner": {"runs": 1}, "outer": {}}


@pytest.mark.parametrize("left", [None, "file", "link"])
def test_the_folder_that_an_earlier_version_left_is_repaired(user, left):
    user.run(["true"])
    (hook,) = user.spools.glob(".packages/*/sitecustomize.py")
    hook.unlink()
    if left == "file":
        hook.write_text("print('stale')")
    elif left == "link":
        hook.symlink_to("gone.py")
    assert user.run(ASK).stdout == "True\n"


@pytest.mark.parametrize("name", ["python2", "python3.6", "python3.7", "python3.8"])
def test_an_old_interpreter_runs_as_it_did(user, name):
    found = filter(None, [shutil.which(name), *Path.home().glob(f".pyenv/versions/*/bin/{name}")])
    python = next((path for path in found if not user.call([path, "-c", ""], check=False).returncode), None)
    if python is None:
        pytest.skip(f"no {name} on the path or in pyenv")
    variables = {"PYTHONPATH": site(user, "a", "name = 'theirs'")}
    done = user.run(
        [python, "-c", f"import sitecustomize; print(sitecustomize.name); {ATTACHED}"], env=variables
    )
    assert done.stdout.split() == ["theirs", str(name == "python3.8")]
    assert all(line.startswith(("mldiag: run", "mldiag: found")) for line in done.stderr.splitlines())


def test_another_environment_that_lacks_mldiag_gets_steps(user):
    user.call([sys.executable, "-m", "venv", "--without-pip", "bare"])
    (packages,) = user.folder.glob("bare/lib/*/site-packages")
    for entry in os.scandir(torch_folder().parent):
        if "mldiag" not in entry.name:
            (packages / entry.name).symlink_to(entry.path)
    python = user.folder / "bare/bin/python"
    assert user.call([python, "-c", "import mldiag"], check=False).returncode == 1
    user.run([python, user.script(TRAINING, prelude="")[1]])
    assert user.latest().series(metrics.STEP_TIME).steps == [1, 2, 3]


def test_each_rank_under_torchrun_counts_its_steps(user):
    script = user.script(
        "import torch.distributed; torch.distributed.init_process_group('gloo')",
        TRAINING.replace(
            "torch.nn.Linear(3, 1)", "torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(3, 1))"
        ),
        "torch.distributed.destroy_process_group()",
        prelude="",
    )[1]
    rendezvous = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    user.run(
        [BIN / "torchrun", "--nproc-per-node", "2", *rendezvous, script], env={"GLOO_SOCKET_IFNAME": LOOPBACK}
    )
    run = user.latest()
    assert run.writers()[0].ranks == [0, 1]
    assert [run.series(metrics.STEP_TIME, rank=rank).steps for rank in (0, 1)] == [[1, 2, 3]] * 2


def test_an_unknown_version_of_a_library_costs_one_warning(user):
    (user.folder / "transformers").mkdir()
    (user.folder / "transformers/trainer.py").write_text(
        "class Trainer:\n train = evaluate = _save_checkpoint = lambda self: 'result'\n"
        "class CallbackHandler:\n on_train_begin = on_step_begin = on_step_end = on_log = lambda self: None\n"
    )
    (user.folder / "transformers/__init__.py").touch()
    (user.folder / "torch.py").touch()
    script = user.script(
        """
        import torch
        from transformers.trainer import CallbackHandler, Trainer
        print(Trainer().train(), Trainer().train(), CallbackHandler().on_log())
        """,
        prelude="",
    )
    done = user.run(script)
    assert done.stdout == "result result None\n"
    assert [line.split(": ")[2].split()[-1] for line in warnings_in(done.stderr)] == [
        "PyTorch",
        "transformers",
    ]
