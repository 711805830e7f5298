"""One running Airflow for these tests: API server, scheduler and LocalExecutor, on SQLite."""

import json
import shutil
from pathlib import Path

import pytest

from mldiag.viewers.ports import free_port
from tests.support.airflow import LOGIN_PASSWORD, AirflowApi
from tests.support.console import start_console
from tests.support.instance_records import end_instances
from tests.support.servers import serve
from tests.support.user import ROOT, User

PASSWORD = "only+airflow/knows"
LATE_SECRET = "fetched-while-running"

ROLES = {"admin": "admin", "operator": "op", **dict.fromkeys(("eve", "rita", "noah", "sam"), "user")}


class Airflow(AirflowApi):
    def __init__(self, user):
        self.user = user
        port, console_port = free_port(), free_port()
        self.url, self.console_url = f"http://127.0.0.1:{port}", f"http://127.0.0.1:{console_port}"
        dags = shutil.copytree(ROOT / "dags", user.folder / "dags")
        shutil.copytree(Path(__file__).parent / "dags", dags, dirs_exist_ok=True)
        (user.folder / "airflow/config").mkdir(parents=True)
        shutil.copy(Path(__file__).parent / "dag_roles.py", user.folder / "airflow/config")
        (user.folder / "passwords.json").write_text(json.dumps(dict.fromkeys(ROLES, LOGIN_PASSWORD)))
        user.env |= {
            "AIRFLOW_HOME": str(user.folder / "airflow"),
            "AIRFLOW__CORE__DAGS_FOLDER": str(dags),
            "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
            "AIRFLOW__CORE__PARALLELISM": "3",
            "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
            "AIRFLOW__CORE__AUTH_MANAGER": "dag_roles.DagRoles",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": ",".join(map(":".join, ROLES.items())),
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(user.folder / "passwords.json"),
            "AIRFLOW__SCHEDULER__ALLOWED_RUN_ID_PATTERN": "^[^/]+$",
            "AIRFLOW__SCHEDULER__USE_JOB_SCHEDULE": "false",  # the tests trigger every DAG run
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__WORKERS__MIN_HEARTBEAT_INTERVAL": "2",
            "AIRFLOW__MLDIAG__CONSOLE_URL": self.console_url,
            "AIRFLOW__MLDIAG__DEPLOYMENT": "1.10",
            "AIRFLOW__SECRETS__BACKEND": "airflow.secrets.local_filesystem.LocalFilesystemBackend",
            "AIRFLOW__SECRETS__BACKEND_KWARGS": json.dumps(self._secret_files()),
            "GATES": str(user.folder),
        }
        user.call(["airflow", "db", "migrate"])
        user.call(["airflow", "dags", "reserialize"])
        start_console(user, port=console_port)
        serve(user, "api", "airflow", "api-server", "--host", "127.0.0.1", "--port", port)
        serve(user, "scheduler", "airflow", "scheduler", "--skip-serve-logs")
        self.sign_in()

    def _secret_files(self):
        """In files, because mldiag would find them in the environment by itself."""
        files = {"connections": {"db": {"conn_type": "generic", "password": PASSWORD}}}
        files["variables"] = {"service_api_key": LATE_SECRET}
        for name, content in files.items():
            (self.user.folder / f"{name}.json").write_text(json.dumps(content))
        return {f"{name}_file_path": str(self.user.folder / f"{name}.json") for name in files}


@pytest.fixture(scope="package")
def airflow(tmp_path_factory):
    with User(tmp_path_factory.mktemp("airflow")) as user:
        yield Airflow(user)
        end_instances(user.folder)
