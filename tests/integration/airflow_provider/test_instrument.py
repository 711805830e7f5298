"""``instrument`` when a DAG is parsed, and ``mldiag plan check --dag``."""

import json

import pytest

from tests.support.user import ROOT

PRELUDE = """
import json, sys
from airflow.sdk import DAG
from airflow.providers.standard.operators.bash import BashOperator
from airflow_provider_mldiag import instrument
import mldiag
"""
PLAN = "timezone: Europe/Berlin\nrules: [{tasks: 'train*', profile: 5, runs: '* 2 * * *'}]"


@pytest.fixture
def user(user):
    user.env["AIRFLOW_HOME"] = str(user.folder / "airflow")
    return user


def printed(user, *parts, **options):
    return json.loads(user.call(user.script(*parts, prelude=PRELUDE), **options).stdout.splitlines()[-1])


def test_parsing_reads_the_plan_beside_the_dag_file_and_nothing_else_of_the_users(user):
    (user.folder / "plan.yaml").write_text(PLAN)
    seen, heavy = printed(
        user,
        """
        with DAG("d", default_args={"store": "s3://bucket/x"}) as d:
            BashOperator(task_id="train", bash_command="true")
        seen, before = [], set(sys.modules)
        watched = ("open", "os.listdir", "os.scandir", "os.mkdir", "socket.", "subprocess.")
        sys.addaudithook(lambda event, given: event.startswith(watched) and seen.append(str(given[0])))
        instrument(d, plan="plan.yaml")
        code = (sys.prefix, sys.base_prefix, mldiag.__path__[0], "/usr/share/zoneinfo")
        heavy = {"fsspec", "psutil", "mldiag.agent", "mldiag.store"} & (set(sys.modules) - before)
        print(json.dumps([[path for path in seen if not path.startswith(code)], list(heavy)]))
        """,
        cwd="/",
    )
    assert (seen, heavy) == ([str(user.folder / "plan.yaml")], [])


def test_plan_check_takes_the_tasks_from_a_dag_file(user):
    found = user.json("plan", "check", ROOT / "dags/plan.yaml", "--dag", ROOT / "dags/train_dag.py")
    assert {
        task["task"]: [(c["rule"], c["profile"]) for c in task["choices"]] for task in found["tasks"]
    } == {
        "train_command": [(None, "100-110")],
        "train_function": [(None, "100-110")],
        "compare": [],
    }


def test_plan_check_asks_which_of_several_dags_and_shows_why_a_file_does_not_load(user):
    (user.folder / "plan.yaml").write_text(PLAN)
    for source, message in (
        ("print('noise'); a, b = DAG('a'), DAG('b')", "defines a, b. Choose one with --name."),
        ("raise ValueError('a broken DAG')", "a broken DAG"),
    ):
        path = user.script(source, prelude=PRELUDE)[1]
        done = user.mldiag("plan", "check", "plan.yaml", "--dag", path, "--json", check=False)
        assert (done.returncode, done.stdout, message in done.stderr) == (2, "", True)
