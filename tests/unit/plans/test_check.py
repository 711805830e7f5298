"""Matching tasks, the review, and ``mldiag plan check``."""

import re
import sys

import pytest

from mldiag import Plan, Rule, SettingError
from mldiag.plans.patterns import PipelineTask
from mldiag.plans.plan import plan_for
from mldiag.plans.review import review
from tests.support.in_process_cli import user as user
from tests.support.user import ROOT

TASKS = [
    PipelineTask.named(name) for name in ("train_a", "train_1", "fit.Train-B", "fit.inner.score", "report")
]


@pytest.mark.parametrize(
    ("tasks", "matched"),
    [
        ("TRAIN *", ["train_a", "train_1", "fit.Train-B"]),
        ("train_[0-9]", ["train_1"]),
        ("fit", ["fit.Train-B", "fit.inner.score"]),
        ("fit.inner, report", ["fit.inner.score", "report"]),
        (["train\u2013a", "score"], ["train_a", "fit.inner.score"]),
    ],
)
def test_a_pattern_names_tasks_and_groups(tasks, matched):
    assert [task.name for task in TASKS if plan_for(Plan([Rule(tasks, 1)]), task).rules] == matched


def test_every_pattern_that_matches_nothing_is_reported_with_the_nearest_name():
    with pytest.raises(SettingError) as caught:
        review(Plan([Rule(["train_a", "reprot*"], 1), Rule("fit.iner", 1)]), TASKS)
    assert re.findall(r"rule (\d): No task matches '(.*?)'. Did you mean '(.*?)'", str(caught.value)) == [
        ("1", "reprot*", "report"),
        ("2", "fit.iner", "fit.inner"),
    ]


@pytest.mark.parametrize(
    ("earlier", "later", "whatever_the_tasks", "for_these_tasks"),
    [
        (("train*", "always"), ("train_a", "first of day"), True, True),
        (("*", "always"), ("*", "always"), True, True),
        (("train*", "first of day"), ("train_?", "first of week"), True, True),
        (("train_?", "always"), ("train_*", "always"), False, True),
        (("train*", "first of week"), ("train*", "first of day"), False, False),
        (("train*", "* 2 * * *"), ("train*", "always"), False, False),
        (("train_a", "always"), ("train*", "always"), False, False),
        (("train*, fit, report", "always"), ("*", "always"), False, False),
    ],
)
def test_a_rule_that_can_never_apply_is_reported(earlier, later, whatever_the_tasks, for_these_tasks):
    plan = Plan([Rule(tasks, 1, runs=runs) for tasks, runs in (earlier, later)])
    warning = "Rule 2 never applies: its tasks go to rule 1, and the first match wins. Move it up."
    assert (review(plan), review(plan, TASKS)) == (
        [warning] * whatever_the_tasks,
        [warning] * for_these_tasks,
    )


def test_the_docs_plan_is_shown_as_the_docs_say(user):
    page = (ROOT / "docs/reference/plans.md").read_text()
    (user.folder / "plan.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    command, shown = re.search(r"\$ mldiag (plan check .*?)\n(.*?)```", page, re.DOTALL).groups()
    assert user.mldiag(*command.split()).stdout == shown


def test_json_holds_the_rules_and_each_tasks_choices(user):
    (user.folder / "plan.yaml").write_text(
        "budget: {size: 1KiB}\n"
        "rules: [{tasks: 'train*', profile: '5+2', ranks: all}, {tasks: train_a, profile: 1}]"
    )
    choice = {"profile": "5+2", "captures": ["steps 5-6"], "ranks": "all", "runs": "always", "options": ""}
    found = user.json("plan", "check", "plan.yaml", "train_a", "report")
    assert (found["budget"], found["timezone"]) == ({"captures": None, "size": 1024}, "UTC")
    assert found["rules"][0] == {"rule": 1, "tasks": ["train*"], **choice}
    assert [task["choices"] for task in found["tasks"]] == [[{"rule": 1, **choice}], []]
    assert len(found["warnings"]) == 1
    done = user.mldiag("plan", "check", "plan.yaml")
    assert re.search(r"^1 +train\* +always +all +steps 5-6$", done.stdout, re.MULTILINE)
    assert done.stderr.startswith("mldiag: warning: Rule 2 never applies")


def test_a_wrong_plan_or_usage_exits_2_and_prints_no_json(user):
    (user.folder / "plan.yaml").write_text("rules: [{tasks: train, profile: 1}]")
    (user.folder / "dag.py").touch()
    for arguments, message in (
        (["plan.yaml", "trian"], "Did you mean 'trian'?"),
        (["missing.yaml"], "No such file"),
        (["plan.yaml", "dag.py"], "Put --dag or --pipeline before it"),
        (["plan.yaml", "train", "--dag", "dag.py"], "in one way"),
    ):
        done = user.mldiag("plan", "check", *arguments, "--json", check=False)
        assert (done.returncode, done.stdout, message in done.stderr) == (2, "", True)


def test_plans_and_their_libraries_load_only_when_used(user):
    code = """
import sys, mldiag, mldiag.cli
loaded = lambda: sorted({"mldiag.plans", "pendulum", "croniter", "yaml", "fsspec"} & set(sys.modules))
print(loaded(), mldiag.Plan([mldiag.Rule(profile=1)]).timezone, loaded())
"""
    assert user.call([sys.executable, "-c", code]).stdout == "[] UTC ['mldiag.plans']\n"


@pytest.mark.parametrize("again", ["train-2", "train__1"])
def test_a_second_call_that_no_rule_names_is_pointed_out(user, again):
    def warnings(rules):
        (user.folder / "plan.yaml").write_text(f"rules: [{rules}]")
        return user.json("plan", "check", "plan.yaml", "train", again, "train_2")["warnings"]

    (warning,) = warnings("{tasks: Train, profile: 5}")
    assert f"no rule names {again}. Write train* for both" in warning
    assert warnings(f"{{tasks: train, profile: 5}}, {{tasks: {again}, profile: off}}") == []
