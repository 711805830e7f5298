"""Airflow with CeleryExecutor on PostgreSQL and Redis, and two workers that share no folder."""

import contextlib
import json
import shutil
from pathlib import Path

import psutil

from mldiag.viewers.ports import free_port
from tests.cluster.servers import KEY, SECRET, TRAINING_PYTHON, start_redis
from tests.support.airflow import LOGIN_PASSWORD, AirflowApi
from tests.support.google_cloud.jobs import IMAGE
from tests.support.google_cloud.server import ACCOUNT, PROJECT, REGION, TENSORBOARD
from tests.support.servers import serve
from tests.support.user import ROOT, User

PASSWORD = "only+airflow/knows"
NAMESPACE = "training"
_SLOW_TO_IMPORT = [
    "airflow.providers.google.cloud.operators.vertex_ai.custom_job",
    "airflow.providers.cncf.kubernetes.operators.pod",
    "s3fs",
]  # tasks are forks of their worker


class Fleet(AirflowApi):
    """Only an Airflow connection, which lies in the database, has the store's credentials."""

    def __init__(self, user, minio, postgres, kubernetes, google, undo):
        self.user, self._undo, port = user, undo, free_port()
        self.url, self.bucket, self.index_url = (
            f"http://127.0.0.1:{port}",
            minio.bucket(),
            postgres.database(),
        )
        user.store, database = f"s3://{self.bucket}/mldiag", postgres.database()
        kubernetes.apply(ROOT / "deploy/pod-launcher.yaml", kubernetes.namespace(NAMESPACE))
        kubernetes.secret(NAMESPACE, "mldiag-store", minio.variables)
        kubeconfig = kubernetes.config(kubernetes.token(NAMESPACE, "airflow-worker"), "airflow", NAMESPACE)
        (user.folder / "passwords.json").write_text(json.dumps({"admin": LOGIN_PASSWORD}))
        options = {
            "CORE__EXECUTOR": "CeleryExecutor",
            "CORE__LOAD_EXAMPLES": "false",
            "CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
            "CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin",
            "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": user.folder / "passwords.json",
            "CORE__FERNET_KEY": "",
            "CORE__DAGBAG_IMPORT_TIMEOUT": 180,
            "DATABASE__SQL_ALCHEMY_CONN": database.replace("://", "+psycopg://"),
            "CELERY__BROKER_URL": start_redis(user),
            "CELERY__RESULT_BACKEND": f"db+{database}",
            "CELERY__OPERATION_TIMEOUT": 60,
            "CELERY__EXTRA_CELERY_CONFIG": json.dumps({"imports": _SLOW_TO_IMPORT}),
            "CELERY__SYNC_PARALLELISM": 1,
            "API__BASE_URL": self.url,
            "API__SECRET_KEY": "of-these-tests",
            "API_AUTH__JWT_SECRET": "of-these-tests" * 5,
            "WORKERS__MIN_HEARTBEAT_INTERVAL": 2,
            "WORKERS__EXECUTION_API_TIMEOUT": 60,
            "SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT": 30,
            "SCHEDULER__TASK_INSTANCE_HEARTBEAT_TIMEOUT_DETECTION_INTERVAL": 2,
            "STANDARD__VENV_INSTALL_METHOD": "pip",  # uv would download its seed packages
            "MLDIAG__STORE": user.store,
            "MLDIAG__STORE_CONN_ID": "runs",
            "MLDIAG__STORE_SECRET": "mldiag-store",
            "MLDIAG__INDEX_URL": self.index_url,
            "MLDIAG__SHIP_INTERVAL": "1s",
            "MLDIAG__POLICY": "tag:ml, untouched_*, !*_but_this",
        }
        self._shared = {f"AIRFLOW__{name}": str(value) for name, value in options.items()}
        self._shared |= {"TRAINING_PYTHON": str(TRAINING_PYTHON), "KUBECONFIG": str(kubeconfig)}
        examples = {
            "project": PROJECT,
            "region": REGION,
            "bucket": f"gs://{google.bucket}/fleet",
            "image": IMAGE,
        }
        examples |= {"tensorboard": TENSORBOARD, "service_account": ACCOUNT}
        self._shared |= {f"AIRFLOW_VAR_VERTEX_{name.upper()}": value for name, value in examples.items()}
        self._shared |= {**google.variables, "AIRFLOW_CONN_GOOGLE_CLOUD_DEFAULT": "google-cloud-platform://"}
        self._shared["MLDIAG_ALLOWED_STORES"] = f"gs://{google.bucket}"
        self._equip(user)
        user.call(["airflow", "db", "migrate"])
        serve(user, "api", "airflow", "api-server", "--host", "127.0.0.1", "--port", port)
        user.call(["airflow", "dags", "reserialize"])
        self._scheduler = serve(user, "scheduler", "airflow", "scheduler", "--skip-serve-logs")
        serve(user, "triggerer", "airflow", "triggerer", "--skip-serve-logs")
        self.workers = {name: self._worker(name) for name in ("a", "b")}
        self.sign_in()
        store = {"login": KEY, "password": SECRET, "extra": json.dumps({"endpoint_url": minio.url})}
        for name, kind, fields in (
            ("runs", "aws", store),
            ("db", "generic", {"password": PASSWORD}),
            ("kubernetes_default", "kubernetes", {"extra": json.dumps({"namespace": NAMESPACE})}),
        ):
            self.api("connections", "POST", {"connection_id": name, "conn_type": kind, **fields})

    def api(self, *arguments, **query):
        """Calls Airflow's API, and fails at once if the scheduler has died."""
        assert self._scheduler.poll() is None, (self.user.folder / "scheduler.log").read_text()[-6000:]
        return super().api(*arguments, **query)

    def _equip(self, machine):
        dags = shutil.copytree(Path(__file__).parent / "dags", machine.folder / "dags")
        shutil.copytree(ROOT / "dags/training", dags / "training")
        shutil.copy(ROOT / "dags/.airflowignore", dags)
        for example in ("deploy/pod_dag.py", "deploy/vertex/vertex_dag.py"):
            shutil.copy(ROOT / example, dags)
        (machine.folder / "tmp").mkdir()
        del machine.env["MLDIAG_STORE"]
        own = {"AIRFLOW_HOME": "airflow", "AIRFLOW__CORE__DAGS_FOLDER": "dags", "HOME": ".", "TMPDIR": "tmp"}
        machine.env |= self._shared | {name: str(machine.folder / path) for name, path in own.items()}

    def _worker(self, name):
        (folder := self.user.folder.with_name(f"{self.user.folder.name}-worker-{name}")).mkdir()
        machine = self._undo.enter_context(User(folder))
        self._equip(machine)
        flags = [
            "--skip-serve-logs",
            "--concurrency=3",
            f"--celery-hostname={name}@fleet",
            "--without-mingle",
        ]
        machine.process = serve(
            machine, "worker", "airflow", "celery", "worker", *flags, env={"WORKER": name}
        )
        self._undo.callback(self.kill, machine)
        return machine

    @staticmethod
    def kill(worker):
        """Kills a worker, its tasks and their agents all at once, as the loss of its machine would."""
        with contextlib.suppress(psutil.Error):
            root = psutil.Process(worker.process.pid)
            processes = [root, *root.children(recursive=True)]
            for act in (psutil.Process.suspend, psutil.Process.kill):
                for process in processes:
                    with contextlib.suppress(psutil.Error):
                        act(process)

    def task_log(self, dag_run, task_id):
        """Reads a task's log from the workers' disks, since no remote logging is set up."""
        pattern = f"airflow/logs/dag_id={dag_run.dag_id}/*/task_id={task_id}/*.log"
        return "".join(
            path.read_text() for each in self.workers.values() for path in each.folder.glob(pattern)
        )
