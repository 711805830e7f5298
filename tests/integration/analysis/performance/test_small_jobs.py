"""Baselines, gates and comparisons of real jobs that need no framework."""

import shutil
import sys

import pytest

from tests.support.baselines import base_of
from tests.support.in_process_cli import user as user

GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]


def test_a_fresh_checkout_or_a_copy_keeps_its_baseline_and_another_project_has_none(user):
    def train(folder, text=None):
        (user.folder / folder).mkdir(parents=True, exist_ok=True)
        if text:
            (user.folder / folder / "train.py").write_text(text)
        user.run([sys.executable, "-S", "train.py"], "--run-id", folder, cwd=user.folder / folder)
        return base_of(folder)

    (user.folder / "repo/vision").mkdir(parents=True)
    (user.folder / "repo/vision/train.py").write_text("size = 1")
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"], ["clone", "-q", ".", "../fresh"]):
        user.call([*GIT, *step], cwd=user.folder / "repo")
    shutil.copytree(user.folder / "repo/vision", user.folder / "copied")
    assert [train("repo/vision"), train("repo/speech", "size = 2")] == [None, None]
    assert train("copied") == "repo/vision"
    assert train("fresh/vision", "size = 3") == "repo/vision"


def test_a_job_that_only_prints_fails_a_speed_gate_by_its_duration(user):
    job = user.script("import sys, time; time.sleep(float(sys.argv[1])); print('loss 0.1')", prelude="")
    user.run([*job, "0"])
    first = user.mldiag("compare", "latest", "--fail-if-slower", "10%")
    assert "warning: nothing was judged: no baseline" in first.stderr
    user.run([*job, str(2 + 2 * (user.latest().ended_at - user.latest().started_at))])
    done = user.mldiag("compare", "latest", "--fail-if-slower", "10%", check=False)
    assert done.returncode == 1 and "failed: duration +" in done.stderr


def test_a_loss_gate_judges_the_last_recorded_value_whatever_its_step(user):
    job = user.script("""
        for losses in ([3] * 20, [2] * 20, [float(sys.argv[1])] * 5):
            for batch, loss in enumerate(losses):
                metrics.record("loss", loss, step=batch)
    """)
    for last in ("1", "50"):
        user.run([*job, last])
    done = user.mldiag("compare", "latest", "--fail-if-worse", "loss=5%", check=False)
    assert done.returncode == 1 and "failed: loss 1 → 50" in done.stderr


def test_a_failed_runs_verdict_lists_what_changed_since_the_last_good_one(user):
    job = user.script("sys.exit(int(sys.argv[1]))")
    first = user.run([*job, "1"], "--name", "n", check=False)
    user.run(
        [*job, "0"], "--name", "n", "--run-id", "good", "--config", "lr=1", "--config", "token=hunter-one"
    )
    flags = ("--name", "n", "--config", "lr=2", "--config", "token=hunter-two")
    failed = user.run([*job, "1"], *flags, env={"XLA_FLAGS": "--x"}, check=False)
    changes = ["flag XLA_FLAGS added (--x)", "config lr 1 → 2", "command 0 → 1"]
    assert "changed:" not in first.stderr
    assert f"mldiag:   changed: {'; '.join(changes)} (since the last good run, good)" in failed.stderr
    assert user.json("diagnose", "latest")["changes"] == changes and b"hunter" not in user.stored_bytes()


def test_a_step_time_that_the_script_records_wins(user):
    for name, seconds in (("base", 0.5), ("run", 0.6)):
        values = {"step_time": seconds, "throughput": 64 / seconds}
        loop = f"for n in range(50): metrics.record({values}, step=n)"
        user.run(user.script(loop), "--name", name)
    found = user.json("compare", "base", "run")
    assert (found["verdict"], found["step_time_ratio"]) == ("slower", pytest.approx(1.2))
    assert found["base"]["rates"]["throughput"] == pytest.approx(128)
