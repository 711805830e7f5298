"""The cluster policy when Airflow parses a folder. Its tasks run in tests/cluster."""

import json

import pytest

from tests.support.user import User

pytestmark = pytest.mark.xdist_group("airflow-policy")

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
CHOSEN = "train_*, tag:ml, !tag:legacy"
CASES = {
    "unset": {},
    "off": {"policy": f"off, {CHOSEN}"},
    "everything": {"policy": CHOSEN},
    "planned": {"policy": CHOSEN, "policy_plan": "fleet.yaml"},
    "wrong policy": {"policy": "label:ml"},
    "wrong plan": {"policy": "*", "policy_plan": "none.yaml"},
    "wrong setting": {"policy": "*", "exit_wait": "soon"},
}


@pytest.fixture(scope="module")
def parsed(tmp_path_factory):
    """Parse the DAGs under each case's settings, in one interpreter. Returns the results and the output."""
    with User(tmp_path_factory.mktemp("policy")) as user:
        (user.folder / "dags").mkdir()
        (user.folder / "dags/all.py").write_text(DAGS)
        (user.folder / "dags/fleet.yaml").write_text("rules: [{tasks: [fit, 'elsewhere_*'], profile: 5}]")
        cases = [
            {f"AIRFLOW__MLDIAG__{name.upper()}": v for name, v in case.items()} for case in CASES.values()
        ]
        command = [*user.script(PARSE, prelude=""), json.dumps(cases)]
        done = user.call(command, env={"AIRFLOW_HOME": str(user.folder)})
    found = [json.loads(line[6:]) for line in done.stdout.splitlines() if line.startswith("found ")]
    assert [each[1:] for each in found] == [[5, []]] * len(CASES)
    return {name: each[0] for name, each in zip(CASES, found, strict=True)}, done.stdout + done.stderr


def test_it_is_off_until_it_is_set_and_a_dags_own_plan_wins(parsed):
    plans, _ = parsed
    assert plans["unset"] == plans["off"] == OWN
    others = ["train_a.fit", "train_a.report", "tune.fit", "tune.report", "train_own.report"]
    assert plans["everything"] == {**OWN, **dict.fromkeys(others)}
    assert plans["planned"] == {**OWN, "train_a.fit": "5", "tune.fit": "5"}


def test_no_mistake_in_its_settings_breaks_a_dag(parsed):
    plans, output = parsed
    assert [plans[f"wrong {what}"] for what in ("policy", "plan", "setting")] == [OWN] * 3
    assert [text in output for text in ("Write train_*, tag:ml", "none.yaml", "exit_wait in")] == [True] * 3
