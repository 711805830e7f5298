"""The cluster policy when Airflow parses a folder. Its tasks run in tests/cluster."""

import json

import pytest

from mldiag.plans.fleet import chooses
from mldiag.settings import load_fleet_settings

DAGS = """
from airflow.sdk import DAG, task
from airflow.providers.standard.operators.bash import BashOperator
from airflow_provider_mldiag import instrument

TAGS = {"train_a": [], "train_old": ["legacy"], "tune": ["ML"], "etl": [], "train_own": []}
for dag_id, tags in TAGS.items():
    with DAG(dag_id, tags=tags) as dag:
        BashOperator(task_id="fit", bash_command="true")
        task(task_id="report")(lambda: 1)()
    if dag_id == "train_own":
        instrument(dag, plan={"rules": [{"tasks": "fit", "profile": 7}]})
"""
PARSE = """
import json, os, sys
from airflow_provider_mldiag.listing import load_dags

for case in json.loads(sys.argv[1]):
    os.environ.update(case)
    dags, errors = load_dags("dags/all.py")
    plans = {
        f"{dag.dag_id}.{t.task_id}": t._mldiag_plan and json.loads(t._mldiag_plan)["rules"][0]["profile"]
        for dag in dags for t in dag.tasks if "run_config" in t.template_fields
    }
    print("found", json.dumps([plans, len(dags), errors]))
    for name in case:
        del os.environ[name]
"""
OWN = {"train_own.fit": "7"}


def parse(user, *cases):
    (user.folder / "dags").mkdir()
    (user.folder / "dags/all.py").write_text(DAGS)
    (user.folder / "dags/fleet.yaml").write_text("rules: [{tasks: [fit, 'elsewhere_*'], profile: 5}]")
    named = [{f"AIRFLOW__MLDIAG__{name.upper()}": value for name, value in case.items()} for case in cases]
    done = user.call(
        [*user.script(PARSE, prelude=""), json.dumps(named)], env={"AIRFLOW_HOME": str(user.folder)}
    )
    found = [json.loads(line[6:]) for line in done.stdout.splitlines() if line.startswith("found ")]
    assert [each[1:] for each in found] == [[5, []]] * len(cases)
    return [each[0] for each in found], done.stdout + done.stderr


def test_it_is_off_until_it_is_set_and_a_dags_own_plan_wins(user):
    chosen = "train_*, tag:ml, !tag:legacy"
    (unset, off, everything, planned), _ = parse(
        user,
        {},
        {"policy": f"off, {chosen}"},
        {"policy": chosen},
        {"policy": chosen, "policy_plan": "fleet.yaml"},
    )
    assert unset == off == OWN
    others = ["train_a.fit", "train_a.report", "tune.fit", "tune.report", "train_own.report"]
    assert everything == {**OWN, **dict.fromkeys(others)}
    assert planned == {**OWN, "train_a.fit": "5", "tune.fit": "5"}


def test_no_mistake_in_its_settings_costs_a_dag(user):
    wrong = [
        {"policy": "label:ml"},
        *({"policy": "*", **each} for each in ({"policy_plan": "none.yaml"}, {"exit_wait": "soon"})),
    ]
    found, said = parse(user, *wrong)
    assert found == [OWN] * 3
    assert [text in said for text in ("Write train_*, tag:ml", "none.yaml", "exit_wait in")] == [True] * 3


@pytest.mark.parametrize(
    "text",
    [
        "train_*,tag:ml",
        ' "train_*" , TAG: ml ',
        '["train_*", "tag:ml"]',
        "train_*\ntag:ml",
        "train_* tag:ml",
        "train_[a-z];tag:ml",
    ],
)
def test_a_list_is_read_as_people_write_it(text):

    policy = load_fleet_settings({"policy": text}).policy
    dags = [("train_a", []), ("x", ["ml"]), ("ml", []), ("x", ["train_a"])]
    assert [chooses(policy, *dag) for dag in dags] == [True, True, False, False]
