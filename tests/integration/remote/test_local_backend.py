"""A system that implements only the four required methods gets runs, logs and verdicts from the follower."""

import shutil
import sys

import pytest

from mldiag.analysis.diagnosis.stored import attempt_verdict
from mldiag.job import Job
from mldiag.remote.follower import JobFailed, JobFollower
from mldiag.settings import load_settings
from tests.integration.remote.local_backend import LocalBackend
from tests.support.docs import PAGES, samples
from tests.support.user import wait_for

TRAIN = "import mldiag\nfor step in mldiag.steps(range(3)): mldiag.metrics.record('loss', step)\n"


def follower_of(user, script):
    command = [sys.executable, "-c", script]
    job = Job(load_settings(), "train", command=tuple(command))
    return JobFollower(LocalBackend(command, user.folder / "log"), job)


def test_a_job_that_succeeds_has_its_metrics_and_no_verdict(user):
    result = follower_of(user, TRAIN).run(poll_interval=0.05)
    run = user.latest()
    assert (run.id, run.state, len(run.hosts), run.series("loss").values) == (
        result.run_id,
        "succeeded",
        1,
        [0, 1, 2],
    )
    assert (result.last_metrics["loss"], result.verdict) == (2, None)


def test_a_job_that_fails_has_its_verdict_in_the_store_and_the_exception(user):
    with pytest.raises(JobFailed, match="ended as failed") as caught:
        follower_of(user, f"{TRAIN}open('/no/data')").run(poll_interval=0.05)
    run = user.latest()
    assert (run.state, run.exit_code, attempt_verdict(run, run.attempt()).cause) == (
        "failed",
        1,
        "missing_input",
    )
    assert caught.value.result.verdict.cause == "missing_input"


def test_without_an_agent_the_log_and_the_verdict_come_from_the_backend(user, monkeypatch):
    (user.folder / "bin").mkdir()
    for program in ("sh", "tr"):  # and no Python that could start an agent
        (user.folder / "bin" / program).symlink_to(shutil.which(program))
    monkeypatch.setenv("PATH", str(user.folder / "bin"))
    with pytest.raises(JobFailed):
        follower_of(user, "print('password=hunter2hunter2'); open('/no/data')").run(poll_interval=0.05)
    run = user.latest()
    assert (len(run.writers()), run.exit_code, attempt_verdict(run, run.attempt()).cause) == (
        1,
        1,
        "missing_input",
    )
    assert "password=***" in [line.text for line in run.logs()]


def test_a_cancelled_job_is_stopped_and_stored_as_cancelled(user):
    follower = follower_of(user, "import time; print('started', flush=True); time.sleep(60)")
    follower.submit()
    try:
        wait_for(lambda: "started" in (user.folder / "log").read_text(), what="the job")
    finally:
        follower.cancel()
    assert (user.latest().state, follower.observe(follower.snapshot.name).phase) == ("cancelled", "cancelled")


def test_a_job_that_cannot_be_submitted_is_a_failed_run(user):
    follower = JobFollower(LocalBackend(["true"], user.folder / "no/log"), Job(load_settings(), "train"))
    with pytest.raises(JobFailed, match="The local machine has not taken the job") as caught:
        follower.run(poll_interval=0.05)
    assert (caught.value.result.job, user.latest().state) == (None, "failed")


def test_the_example_in_the_development_guide_runs(user):
    example = [text for page, text in samples("python", PAGES) if page == "add-a-remote-system.md"]
    assert user.call(user.script(*example, prelude="")).stdout == "missing_input\n"
    assert user.json("diagnose", "latest")["cause"] == "missing_input"
