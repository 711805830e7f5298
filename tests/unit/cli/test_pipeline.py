"""``mldiag pipeline``."""

import pytest

from tests.support.in_process_cli import user as user
from tests.support.pipeline_runs import of_night, trained
from tests.support.stored import Writer, console_client


def test_any_run_gives_the_same_json_as_the_api(user):
    first = trained(user.store, "study", children=["trial"])
    failed = trained(user.store, "train", state="failed", after=50)
    Writer(user.store, "trial", task=of_night("study"), parent=first).end()
    trained(user.store, "train", night=3)
    found = user.json("pipeline", "trial")
    with console_client() as client:
        assert found == user.json("pipeline", failed) == client.get(f"/api/v1/runs/{first}/pipeline").json()
    assert (found["pipeline"], found["pipeline_run"]) == ("vision", "night-2")
    keys = ("task", "run_id", "state", "cause", "step_time", "profiles", "alerts", "findings")
    assert [[each[key] for key in keys] for each in found["tasks"]] == [
        ["study", first, "succeeded", None, pytest.approx(0.1, rel=0.02), 0, [], []],
        ["train", failed, "failed", "device_oom", pytest.approx(0.1, rel=0.02), 0, [], []],
    ]


def test_it_prints_what_needs_attention_and_names_as_text(user):
    printed = user.mldiag("pipeline", trained(user.store, "[red]\x1b[2J", state="failed")).stdout
    assert "Needs attention:\n- [red]\\x1b[2J failed. The accelerator ran out of memory.\n" in printed
    assert "failed (device_oom)" in printed and "No profile was scheduled." in printed
    assert "\x1b" not in printed


def test_a_run_without_a_pipeline_is_refused(user):
    Writer(user.store, "alone").end()
    refused = user.mldiag("pipeline", "alone", "--json", check=False)
    assert (refused.returncode, refused.stdout) == (2, "")
    assert "Run alone belongs to no pipeline run" in refused.stderr
