"""``instrument`` when a DAG is parsed, and ``mldiag plan check --dag``."""

import json

import pytest

from tests.support.user import ROOT

PRELUDE = """
import copy, json, pickle, sys, warnings
from airflow.sdk import DAG, TaskGroup, dag, task, task_group
from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.providers.standard.operators.python import PythonOperator
from airflow_provider_mldiag import instrument
from airflow_provider_mldiag.operators.bash import MLDiagBashOperator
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


def test_mistakes_fail_the_parse_and_tasks_that_cannot_be_covered_are_named(user):
    errors, warned, covered = printed(
        user,
        """
        class Dbt(BashOperator):
            def __init__(self, *, profile, **kwargs):
                super().__init__(bash_command=f"dbt --profile {profile}", **kwargs)

        @dag
        def pipeline():
            EmptyOperator(task_id="train_empty")
            Dbt.partial(task_id="train_dbt").expand(profile=["a"])
            task.virtualenv(task_id="train_apart")(pipeline.__wrapped__)()
            BashOperator(task_id="train_model", bash_command="true")
            BashOperator(task_id="report", bash_command="true")

        errors = []
        for target, given in [
            (pipeline(), {"plan": {"rules": [{"tasks": "trian_model", "profile": 1}]}}),
            (pipeline(), {"plan": {"rules": [{"task": "report", "profile": 1}]}}),
            (pipeline(), {"plan": "missing.yaml"}),
            (pipeline(), {"profile_options": {"memroy": True}}),
            (DAG("empty"), {}),
            (pipeline, {}),
        ]:
            try:
                instrument(target, **given)
            except (mldiag.SettingError, TypeError) as error:
                errors.append(str(error))
        with warnings.catch_warnings(record=True) as caught:
            rules = [mldiag.Rule("train_*", 1), mldiag.Rule("train_model", 2)]
            made = instrument(pipeline(), plan=mldiag.Plan(rules))
        covered = [t.task_id for t in made.tasks if "run_config" in t.template_fields]
        print(json.dumps([errors, [str(w.message) for w in caught if w.filename == __file__], covered]))
        """,
    )
    wanted = ["Did you mean 'train_model'?", "Did you mean tasks?", "missing.yaml: Cannot read"]
    wanted += ["Did you mean memory?", "has no tasks yet", "Call a @dag function first"]
    assert [text in error for text, error in zip(wanted, errors, strict=True)] == [True] * 6
    wanted = ["Rule 2 never applies", "train_empty gets no diagnostics: it is not a Bash, Python or pod"]
    wanted += ["train_dbt gets no diagnostics: it has a profile"]
    assert [text in warning for text, warning in zip(wanted, warned, strict=True)] == [True] * 3
    assert covered == ["train_apart", "train_model"]


def test_a_covered_task_is_stored_as_before_and_can_be_copied(user):
    changed, stores, survivors = printed(
        user,
        """
        from airflow.serialization.serialized_objects import DagSerialization

        with DAG("d") as d:
            plain = BashOperator(task_id="plain", bash_command="true", retries=3)
            MLDiagBashOperator(task_id="own", bash_command="true", store="/own")
            with TaskGroup("group", default_args={"store": "/group"}):
                plain >> PythonOperator(task_id="inside", python_callable=print)
            echo = task(task_id="echo")(lambda word: word)
            task_group(group_id="mapped")(lambda word: echo(word)).expand(word=["a"])

        def stored():
            return [each["__var"] for each in DagSerialization.to_dict(d)["dag"]["tasks"]]

        before = stored()
        instrument(instrument(d, store="/shared"), plan={"rules": [{"profile": 1}]})
        changed = {key for a, b in zip(before, stored()) for key in {*a, *b} if a.get(key) != b.get(key)}
        copies = [copy.deepcopy(d).get_task("plain"), copy.copy(plain)]
        alone = BashOperator(task_id="t", bash_command="true", output_processor=str, dag=DAG("e"))
        instrument(alone.dag, store="/shared")
        copies.append(pickle.loads(pickle.dumps(alone)))
        survivors = [isinstance(each, MLDiagBashOperator) and each.store for each in copies]
        print(json.dumps([sorted(changed), [t.store for t in d.tasks], survivors]))
        """,
    )
    assert changed == ["store", "template_fields", "template_fields_renderers"]
    assert (stores, survivors) == (["/shared", "/own", "/group", "/shared"], ["/shared"] * 3)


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


def test_a_subclass_that_uses_one_of_our_names_in_any_way_is_left_alone(user):
    covered = printed(
        user,
        """
        class Assigns(BashOperator):
            def __init__(self, target, **kwargs):
                self.profile = f"dbt_{target}"
                super().__init__(bash_command="true", **kwargs)

        class Defines(BashOperator):
            def _push(self, path): ...

        class OnlyCalls(BashOperator):
            def post_execute(self, context, result):
                self._job = context.store(result)

        with DAG("d") as d:
            Assigns.partial(task_id="assigns").expand(target=["prod"])
            Defines(task_id="defines", bash_command="true")
            OnlyCalls(task_id="calls", bash_command="true")
        print(json.dumps([t.task_id for t in instrument(d).tasks if "run_config" in t.template_fields]))
        """,
    )
    assert covered == ["calls"]
