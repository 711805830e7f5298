"""Wrong trigger values under the policy, killed scripts and secrets. Tasks run through ``dag.test``."""

import json

DAGS = """
import sys
from airflow.sdk import DAG
from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.python import ExternalPythonOperator
from airflow_provider_mldiag.operators.bash import MLDiagBashOperator

def fetches():
    from airflow.sdk._shared.secrets_masker import _secrets_masker
    word = "-".join(["fetched", "by", "itself"])
    _secrets_masker().add_mask(word)
    print("the word is", word)

with DAG("fleet") as fleet:
    BashOperator(task_id="killed", bash_command="python -c 'import os; print(123); os.kill(os.getpid(), 9)'")

with DAG("own", params={"mldiag_profile": "[7, 8]"}) as own:
    MLDiagBashOperator(task_id="named", bash_command="true", run_config={"script": "{{ 'a' }}/train.sh"})
    ExternalPythonOperator(
        task_id="fetches", python=sys.executable, python_callable=fetches, expect_airflow=False
    )
"""
RUN = """
import json, sys
from airflow.utils.db import initdb
initdb()
from airflow_provider_mldiag.listing import load_dags

for dag in load_dags("dags/all.py")[0]:
    dag.test(run_conf=json.loads(sys.argv[1]) if dag.dag_id == "fleet" else None)
"""


def test_under_the_policy(user):
    (user.folder / "dags").mkdir()
    (user.folder / "dags/all.py").write_text(DAGS)
    variables = {
        "AIRFLOW_HOME": str(user.folder),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__MLDIAG__POLICY": "*",
    }
    conf = {"mldiag_profile": "evry 10 for 5", "mldiag_profil": "5"}
    done = user.call([*user.script(RUN, prelude=""), json.dumps(conf)], env=variables, timeout=400)
    runs = {run.task.task: run for run in user.runs()}

    killed = runs["killed"]
    wrong, unknown = (event["message"] for event in killed.events if event["kind"] == "warning")
    assert (killed.info().profile, killed.profiles, killed.exit_code) == ("off", [], 137)
    assert ("mldiag_profile cannot be read" in wrong, "evry 10 for 5" in wrong) == (True, True)
    assert "'mldiag_profil' is ignored" in unknown
    assert "mldiag_profile cannot be read" in done.stdout + done.stderr
    assert "123" in [line.text for line in killed.logs()]

    assert (runs["named"].config, runs["named"].info().profile) == ({"script": "a/train.sh"}, "[7, 8]")
    assert "the word is ***" in [line.text for line in runs["fetches"].logs()]
