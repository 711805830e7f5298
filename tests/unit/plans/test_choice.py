"""What one attempt gets, given the plan and a store with earlier runs."""

import json
import threading
import time
import uuid

import pendulum
import pytest

from mldiag import Plan, Rule
from mldiag.job import Job, given_names
from mldiag.model.captures import Capture
from mldiag.model.identity import Task
from mldiag.model.states import Outcome
from mldiag.plans.choice import apply_plan
from mldiag.plans.patterns import PipelineTask
from mldiag.plans.plan import plan_for
from mldiag.settings import load_settings
from mldiag.store.backends.files import Files
from mldiag.store.catalog import read_run
from mldiag.store.formats.layout import RunLayout
from mldiag.store.formats.records import Status, encode

MONDAY, DAY = pendulum.datetime(2026, 6, 1, 12).timestamp(), 86400
DAILY = Plan([Rule("train*", 5, runs="first of day")])


class Attempt:
    def __init__(self, plan, pipeline_run, *, task="train", index=None, moment=MONDAY, files=Files, **own):
        self.task = Task("airflow", "default", "dag", pipeline_run, task, index)
        triggered, times_out_at = own.pop("triggered", False), own.pop("times_out_at", None)
        job = Job(
            load_settings(own), task, task=self.task, given=given_names(**own), times_out_at=times_out_at
        )
        data = json.loads(json.dumps(plan_for(plan, PipelineTask(task)).to_data()))
        store = files(job.settings.store)
        self.job, self.line = apply_plan(job, data, store, read_run, triggered=triggered, moment=moment)
        self.settings, self.profile = self.job.settings, self.job.settings.profile

    def stored(self, state, captures=(), started_at=None):
        now, writer = time.time(), uuid.uuid4().hex
        heartbeat = 0 if state == "lost" else now
        status = Status(writer, self.task.run_id, "n", writer, "h", started_at or now, heartbeat, 3600)
        status.outcome = None if state in ("running", "lost") else Outcome(state)
        status.captures = list(captures)
        Files(self.settings.store).write(RunLayout.of(self.task.run_id).status(writer), encode(status))
        return self


def capture(session="a", rank=0, trigger="scheduled", state="done", size=0):
    return Capture(session, rank, trigger, state, 0, size=size)


def test_the_trigger_or_the_task_overrides_the_plan_which_overrides_the_settings(monkeypatch):
    monkeypatch.setenv("MLDIAG_PROFILE", "9")
    monkeypatch.setenv("MLDIAG_PROFILE_RANKS", "3")
    plan = Plan([Rule("train", 5, ranks="all", options="memory, shapes"), Rule("quiet", "off")])
    planned = Attempt(plan, "a")
    assert planned.line == "plan: rule 1 chose 5; ranks all; memory=true,shapes=true"
    assert set(planned.job.given) == {"profile", "profile_ranks", "profile_options"}
    assert Attempt(plan, "a", profile=7, profile_options="shapes=off").line == (
        "plan: the task itself chose 7; ranks all; memory=true,shapes=false"
    )
    assert Attempt(plan, "a", profile="off", triggered=True).line == "plan: mldiag_profile chose off"
    assert Attempt(plan, "a", profile_ranks=1).settings.profile_ranks == "1"
    assert Attempt(plan, "a", task="quiet").profile == "off"
    other = Attempt(plan, "a", task="other")
    assert (other.line, other.job.given) == (
        "plan: no rule names this task, so the settings give 9; ranks 3",
        (),
    )


def test_each_task_has_one_first_pipeline_run_a_day_with_all_its_instances_and_retries():
    first = [Attempt(DAILY, "a", index=index).stored("succeeded") for index in range(6)]
    assert [attempt.profile for attempt in first] == ["5"] * 6
    second = Attempt(DAILY, "b", index=0)
    assert (second.profile, "was the first of 2026-06-01" in second.line) == ("off", True)
    assert Attempt(DAILY, "a", index=5).profile == "5"
    assert Attempt(DAILY, "b", task="train_more").profile == "5"
    assert Attempt(DAILY, "c", moment=MONDAY + DAY).profile == "5"


@pytest.mark.parametrize(
    ("state", "captures", "next_gets"),
    [
        ("running", [], "off"),
        ("succeeded", [], "off"),
        ("failed", [capture()], "off"),
        ("failed", [capture(trigger="on_demand"), capture("b", state="failed")], "5"),
        ("cancelled", [], "5"),
        ("skipped", [], "5"),
        ("lost", [], "5"),
    ],
)
def test_a_first_run_that_died_before_it_captured_leaves_the_day_to_the_next(state, captures, next_gets):
    Attempt(DAILY, "a").stored(state, captures)
    assert [Attempt(DAILY, name).profile for name in "bca"] == [next_gets, "off", "5"]


def test_a_claim_whose_run_never_appears_expires(monkeypatch):
    Attempt(DAILY, "a")
    assert Attempt(DAILY, "b").profile == "off"
    later = time.time() + 301
    monkeypatch.setattr(time, "time", lambda: later)
    assert Attempt(DAILY, "c").profile == "5"


def test_later_rules_take_the_runs_that_earlier_ones_are_not_for():
    periods = ["* 9-11 * * *", "first of week", "first of day", "always"]
    plan = Plan([Rule(profile=number or "off", runs=runs) for number, runs in enumerate(periods)])
    moments = [MONDAY - 3600, MONDAY, MONDAY + 60, MONDAY + DAY, MONDAY + DAY + 60, MONDAY + 7 * DAY]
    chosen = [Attempt(plan, str(moment), moment=moment).profile for moment in moments]
    assert chosen == ["off", "1", "3", "2", "3", "1"]


def test_a_run_that_was_given_its_schedule_does_not_take_the_day():
    Attempt(DAILY, "a", profile="off", triggered=True).stored("succeeded")
    assert Attempt(DAILY, "b").profile == "5"


def test_without_the_pipeline_runs_time_a_retry_is_judged_by_the_first_attempts_start():
    plan = Plan([Rule(profile=5, runs="34 12 29 feb *")])
    first = Attempt(plan, "a", moment=None)
    assert first.profile == "off"
    first.stored("failed", started_at=pendulum.datetime(2024, 2, 29, 12, 34).timestamp())
    assert Attempt(plan, "a", moment=None).profile == "5"


def test_a_retry_gets_what_earlier_attempts_left_and_a_session_counts_once():
    plan = Plan([Rule(profile=5)], budget={"captures": 3, "size": "1kB"})

    def left(attempt):
        return attempt.settings.max_captures, attempt.settings.max_capture_bytes

    free = [capture("b", trigger="on_demand", size=500), capture("c", state="failed")]
    first = Attempt(plan, "a").stored("failed", [capture(size=100), capture(rank=1, size=200), *free])
    second = Attempt(plan, "a").stored("failed", [capture(size=900)])
    assert [left(each) for each in (first, second, Attempt(plan, "a"))] == [(3, 1000), (2, 700), (1, 0)]
    assert second.line.endswith("budget 2 captures and 700B left by earlier attempts")
    assert left(Attempt(plan, "b")) == (3, 1000)


def test_the_requests_do_not_grow_with_the_runs_that_the_store_holds():
    requests = []

    class Counting(Files):
        def _access(self, verb, path):
            requests.append(verb)
            return super()._access(verb, path)

    for number in range(50):
        Attempt(DAILY, str(number)).stored("succeeded")
    assert Attempt(DAILY, "last", files=Counting).profile == "off"
    assert requests == ["list", "list", "read"]
    Attempt(Plan([Rule(profile=5, runs="* * * * *")]), "last", files=Counting)
    assert len(requests) == 3


def test_with_a_dead_store_the_next_rule_applies_with_the_whole_budget(tmp_path):
    (tmp_path / "store").write_text("a file in the way")
    attempt = Attempt(Plan([*DAILY.rules, Rule(profile=6)], budget={"captures": 2}), "a")
    assert (attempt.profile, attempt.settings.max_captures) == ("6", 2)
    assert "the first run of 2026-06-01 is unknown. Cannot list the store" in attempt.line


def test_a_store_that_hangs_is_asked_once_and_given_a_tenth_of_the_tasks_time():
    release, asked = threading.Event(), []

    class Hanging(Files):
        def names(self, folder):
            asked.append(folder)
            release.wait()
            return []

    plan = Plan(DAILY.rules, budget={"captures": 2})
    try:
        attempt = Attempt(plan, "a", files=Hanging, times_out_at=time.time() + 1)
    finally:
        release.set()
    assert (attempt.profile, "gave no answer in 0.1 s" in attempt.line) == ("off", True)
    assert len(asked) <= 1
    assert Attempt(plan, "b").profile == "5"
