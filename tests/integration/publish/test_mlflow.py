"""Publishing to a real ``mlflow server``: stored runs, live jobs, and scripts that log there themselves."""

import dataclasses
import json
import math
import os
import signal
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import mldiag
from mldiag.cli.doctor import services
from mldiag.model.causes import verdict_of
from mldiag.publish.publisher import Publisher
from mldiag.settings import load_settings
from mldiag.store.backends.files import Files
from mldiag.store.formats.layout import RunLayout
from mldiag.store.formats.records import Info, encode
from mldiag.store.run_files import RunFiles
from tests.support.isolation import PrivateNetwork, quiet_environment
from tests.support.mlflow_server import Gateway, MlflowServer
from tests.support.stored import Writer, task
from tests.support.user import User, wait_for, warnings_in

LIVE = {"MLDIAG_PUBLISH_TO": "mlflow", "MLDIAG_SHIP_INTERVAL": "0.1"}
WAITS = """
    def wait_for(name):
        while not os.path.exists(name):
            time.sleep(0.02)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with PrivateNetwork() as network, User(tmp_path_factory.mktemp("mlflow")) as user:
        yield MlflowServer(user, network)


@pytest.fixture
def gateway(server, user, monkeypatch, request):
    """The way to the server for this process and its jobs, with an experiment of the test's own."""
    for name in [name for name in os.environ if name.startswith("MLFLOW_")]:
        monkeypatch.delenv(name)
        user.env.pop(name, None)
    with Gateway(server) as gateway:
        variables = {"MLFLOW_TRACKING_URI": gateway.address, "MLFLOW_EXPERIMENT_NAME": request.node.name}
        variables["HOME"] = str(user.folder)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        user.env |= variables
        yield gateway


@pytest.fixture
def runs(server, gateway, request):
    return lambda view="ACTIVE_ONLY": server.runs(request.node.name, view)


def publish(user, run="r", **settings):
    """Does what ``mldiag publish`` does, and returns the problems."""
    publisher = Publisher(load_settings({"publish_to": "mlflow", **settings}))
    return publisher.publish_run(mldiag.open_store(user.store).run(run))


class Agent:
    """Publishes one writer as its agent does, once for each call."""

    def __init__(self, user, writer):
        self.publisher = Publisher(load_settings({"publish_to": "mlflow"}), is_live=True)
        self.writer, self.source = writer, RunFiles(Files(str(user.store)), RunLayout.of(writer.run_id))

    def __call__(self):
        status = dataclasses.replace(self.writer.status)
        return self.publisher.publish(self.publisher.destinations[0], self.source, status)

    def set_config(self, config):
        self.source.files.write(self.source.layout.info(self.writer.status.writer), encode(Info(config)))


def logs_to(writer, *runs):
    writer.status.tracker_runs = [
        {"tracker": "mlflow", "id": run_id, "address": ""}
        for run_id in ("", *(run["run_id"] for run in runs))
    ]
    return writer.save()


def inside(server, user, command):
    """Starts a command next to the server, which is where a script that imports MLflow has to run."""
    env = {**quiet_environment(user.folder), **LIVE, "MLFLOW_TRACKING_URI": server.address}
    return user.start(server.network.inside(command), env=env)


def test_a_stored_run_is_sent_whole_in_batches_and_only_once(user, server, gateway, runs):
    config = {"rate": 0.1, "model": {"layers": [1, 2], "bias": True}, "notes": "x" * 7000, "top@k": None}
    config |= {f"key{number}": number for number in range(150)}
    writer = Writer(user.store, task=task("nightly"), config=config)
    writer.record(range(1500), {"loss": range(1500)})
    writer.record([0, 1, 2], {"odd": [math.nan, math.inf, -1], "acc@1": [1, 2, 3], "../a//b/": [4, 5, 6]})
    writer.record([0], {"step_parts/input": [0.5]}, "step_parts")
    writer.status.verdict = verdict_of("device_oom", ["CUDA out of memory <here>"], 4)
    writer.end("failed", 1)
    env = {"MLDIAG_CONSOLE_URL": "https://console.test", "MLDIAG_AIRFLOW_URL": "https://airflow.test"}
    printed = user.json("publish", writer.run_id, "--to", "mlflow", env=env)

    (run,) = runs("ALL")
    assert printed == {
        "MLflow": f"{gateway.address}/#/experiments/{run['experiment_id']}/runs/{run['run_id']}"
    }
    assert (run["run_name"], run["status"]) == ("nightly.train", "FAILED")
    assert run["end_time"] - run["start_time"] in (999, 1000, 1001)
    assert server.curve(run, "loss") == [(step, step) for step in range(1500)]
    assert [str(value) for _, value in server.curve(run, "odd")] == ["NaN", "1.7976931348623157e+308", "-1.0"]
    keys = sorted(key.partition("-")[0] for key in run["metrics"])
    assert keys == ["a/b", "acc_1", "loss", "odd", "system/step_parts/input"]
    params, tags = run["params"], run["tags"]
    assert (len(params), len(params["notes"])) == (155, 6000)
    assert [params[key] for key in ("rate", "model.layers", "model.bias")] == ["0.1", "[1, 2]", "True"]
    assert (tags["mldiag.state"], tags["mldiag.cause"]) == ("failed", "device_oom")
    assert tags["mldiag.profiles_url"] == f"https://console.test/runs/{writer.run_id}/profiles"
    assert tags["mldiag.task_url"] == "https://airflow.test/dags/nightly/runs/nightly/tasks/train"
    assert "\n    CUDA out of memory <here>\n" in tags["mlflow.note.content"]
    assert [len(batch) for batch in gateway.sent("metrics")] == [1000, 510]

    # From a shell that knows neither the console nor the experiment.
    gateway.requests.clear()
    assert user.json("publish", "latest", "--to", "mlflow", env={"MLFLOW_EXPERIMENT_NAME": ""}) == printed
    assert [path for path, _ in gateway.requests if "/get" not in path and "/search" not in path] == []


def test_a_live_run_follows_its_config_and_a_retry_continues_it(user, server, runs):
    first = Agent(user, Writer(user.store, "r", config={"rate": 1}))
    assert (first(), runs()) == (None, [])  # the script may yet start a run
    first.writer.record([0], {"loss": [3]})
    assert (first(), runs()[0]["status"], runs()[0]["params"]) == (None, "RUNNING", {"rate": "1"})
    first.set_config({"rate": 2, "late": "yes"})
    first.writer.status.name, first.writer.status.verdict = "named", verdict_of("preempted", [], 4)
    first.writer.record([1], {"loss": [2]}).end("cancelled", 143)
    assert first() is None
    (run,) = runs()
    assert (run["run_name"], run["status"], run["params"]) == (
        "named",
        "KILLED",
        {"rate": "1", "late": "yes"},
    )
    assert (run["tags"]["mldiag.param.rate"], run["tags"]["mldiag.cause"]) == ("2", "preempted")

    writer = Writer(user.store, "r", attempt="a2", config={"rate": 1}, started_at=time.time() + 5)
    second = Agent(user, writer.record([2], {"loss": [1]}))
    assert (second(), runs()[0]["status"]) == (None, "RUNNING")
    writer.end()
    assert (second(), publish(user)) == (None, [])
    (run,) = runs("ALL")
    assert (run["status"], server.curve(run, "loss")) == ("FINISHED", [(0, 3), (1, 2), (2, 1)])
    assert not {"mldiag.param.rate", "mldiag.cause"} & run["tags"].keys()
    assert "Verdict" not in run["tags"]["mlflow.note.content"]


@pytest.mark.parametrize("end_at_once", [False, True])
def test_hosts_share_one_run_which_shows_the_failure_of_any(user, server, runs, end_at_once):
    agents = [Agent(user, Writer(user.store, "r", host=f"h{rank}", ranks=[rank])) for rank in range(3)]
    for rank, agent in enumerate(agents):
        agent.writer.record([0], {"loss": [rank]}, rank=rank)
        agent.writer.record([0], {"system/host/cpu_percent": [rank]}, "system", None)
    with ThreadPoolExecutor(3) as pool:
        if not end_at_once:
            assert list(pool.map(Agent.__call__, agents)) == [None] * 3
            agents[0].writer.end()
            assert (agents[0](), runs()[0]["status"]) == (None, "RUNNING")
        for agent, state in zip(agents, ("succeeded", "succeeded", "failed"), strict=True):
            agent.writer.end(state, int(state == "failed"))
        assert list(pool.map(Agent.__call__, agents)) == [None] * 3
    (run,) = runs("ALL")
    assert (run["status"], "h2" in run["tags"]["mldiag.verdict"]) == ("FAILED", True)
    assert server.curve(run, "loss") == server.curve(run, "system/host/cpu_percent") == [(0, 0)]


@pytest.mark.parametrize("lost", ["runs/create", "runs/log-batch"])
def test_a_request_whose_answer_was_lost_is_not_repeated(user, server, gateway, runs, lost):
    def loses(path, body, pass_on):
        if path == lost and (path == "runs/create" or "metrics" in body):
            return pass_on() and (504, "the gateway timed out")
        return None

    agent, gateway.fault = Agent(user, Writer(user.store, "r").record([0, 1], {"loss": [2, 1]})), loses
    assert "answered 504" in agent()
    gateway.fault = lambda *_: None
    agent.writer.record([2], {"loss": [0]}).end()
    assert agent() is None
    (run,) = runs("ALL")
    assert [point["step"] for batch in gateway.sent("metrics") for point in batch] == [0, 1, 2]
    assert server.curve(run, "loss") == [(0, 2), (1, 1), (2, 0)]


def test_a_busy_server_is_asked_again_and_a_refusal_drops_only_what_it_is_about(user, gateway, runs):
    busy = [(429, "slow down")]

    def refuses(path, body, _):
        too_long = any(len(param["value"]) > 500 for param in body.get("params", ()))
        if too_long or any(metric["key"] == "bad" for metric in body.get("metrics", ())):
            return 400, "it is not valid"
        return busy.pop() if busy else None

    gateway.fault = refuses
    Writer(user.store, "r", config={"notes": "x" * 600}).record([0], {"bad": [1], "loss": [2]}).end()
    (problem,) = publish(user)
    (run,) = runs()
    assert problem.startswith("MLflow has refused some points")
    assert (run["metrics"], len(run["params"]["notes"])) == ({"loss": 2}, 500)
    assert "mldiag.param.notes" not in run["tags"]


def test_a_deleted_run_stays_deleted_and_catches_up_once_it_is_restored(user, server, runs):
    agent = Agent(user, Writer(user.store, "r").record([0], {"loss": [2]}))
    assert agent() is None
    (run,) = runs()
    server.api("runs/delete", run_id=run["run_id"])
    agent.writer.record([1], {"loss": [1]}).end()
    assert ("deleted" in agent(), runs()) == (True, [])
    server.api("runs/restore", run_id=run["run_id"])
    assert (agent(), runs()[0]["status"], server.curve(run, "loss")) == (None, "FINISHED", [(0, 2), (1, 1)])


def test_a_runs_name_tags_and_note_follow_its_edits(user, runs):
    Writer(user.store, "r", tags=["nightly"]).record([0], {"loss": [2]}).end()

    def shown(**change):
        mldiag.open_store(user.store).edit("r", **change)
        assert publish(user) == []
        (run,) = runs()
        return run["run_name"], run["tags"].get("mldiag.tags"), run["tags"].get("mldiag.note")

    assert shown(name="best", add_tags="a", note="why") == ("best", "a,nightly", "why")
    assert shown(name="", remove_tags="a", note="") == ("r", "nightly", None)


def test_the_variables_choose_the_experiment_and_the_run(user, server, gateway, monkeypatch):
    given = server.create_run("given", run_name="from the launcher")
    server.api("runs/log-parameter", run_id=given["run_id"], key="rate", value="1e-1")
    for name in ("r", "by-id", "by-default", "in-deleted"):
        Writer(user.store, name, config={"rate": 0.1, "size": 8}).record([0], {"loss": [2]}).end()
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    monkeypatch.setenv("MLFLOW_RUN_ID", "0" * 32)
    assert "MLFLOW_RUN_ID does not exist" in publish(user)[0]
    monkeypatch.setenv("MLFLOW_RUN_ID", given["run_id"])
    assert publish(user) == []
    monkeypatch.delenv("MLFLOW_RUN_ID")
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    assert (
        publish(user, mlflow_url=gateway.address)
        == publish(user, "by-default", mlflow_url=gateway.address)
        == []
    )
    (run,) = server.runs("given")
    assert (run["run_name"], run["status"], run["metrics"]) == ("from the launcher", "FINISHED", {"loss": 2})
    assert run["params"] == {"rate": "1e-1", "size": "8"}
    assert [run["run_name"] for run in server.runs("Default")] == ["by-default"]

    monkeypatch.setenv("MLFLOW_TRACKING_URI", gateway.address)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", given["experiment_id"])
    assert (publish(user, "by-id"), server.runs("given")[1]["run_name"]) == ([], "by-id")
    server.api("experiments/delete", experiment_id=given["experiment_id"])
    assert "its experiment 'given' is deleted. Restore it" in publish(user, "in-deleted")[0]


def test_a_scripts_own_run_gets_links_and_keeps_what_the_script_gave_it(user, server, runs, request):
    note = [{"key": "mlflow.note.content", "value": "my notes"}]
    own = server.create_run(request.node.name, run_name="mine", tags=note)
    server.api("runs/log-metric", run_id=own["run_id"], key="loss", value=2, timestamp=1, step=0)
    server.api("runs/log-parameter", run_id=own["run_id"], key="rate", value="1e-1")
    writer = logs_to(Writer(user.store, "r", config={"rate": 0.1, "size": 8}))
    agent = Agent(user, writer.record([0], {"loss": [2], "extra": [5]}).record([0], {"later": [1]}, "mlflow"))
    assert (agent(), runs("ALL")[1:]) == (None, [])  # it has imported MLflow, so it is given time
    logs_to(writer, own)
    assert (agent(), runs()[0]["tags"]["mldiag.state"]) == (None, "running")
    server.api("runs/update", run_id=own["run_id"], status="FINISHED", end_time=7)
    writer.end("failed", 1)
    assert (agent(), publish(user)) == (None, [])
    (run,) = runs("ALL")
    assert (run["run_name"], run["status"], run["end_time"]) == ("mine", "FINISHED", 7)
    assert (run["params"], run["metrics"]) == ({"rate": "1e-1"}, {"loss": 2, "mldiag/extra": 5})
    assert server.curve(run, "loss") == [(0, 2)]
    tags = run["tags"]
    assert (tags["mlflow.note.content"], tags["mldiag.state"], tags["mldiag.param.size"]) == (
        "my notes",
        "failed",
        "8",
    )


def test_each_attempt_is_shown_on_the_run_that_its_script_started(user, server, runs, request):
    first, second = (server.create_run(request.node.name, run_name=name) for name in ("first", "second"))
    for number, own in enumerate([[], [first], [second]]):
        writer = logs_to(Writer(user.store, "r", attempt=f"a{number}", started_at=1e9 + number), *own)
        writer.end(*(("succeeded", 0) if number == 2 else ("failed", 137)))
    assert publish(user) == []
    shown = {run["run_name"]: (run["status"], run["tags"]["mldiag.attempt"]) for run in runs("ALL")}
    assert shown == {"first": ("FAILED", "2"), "second": ("RUNNING", "3")}


def test_a_script_that_logs_to_another_server_gets_a_run_with_those_metrics(user, runs):
    logs_to(Writer(user.store, "r"), {"run_id": "f" * 32}).record([0], {"loss": [2]}, "mlflow").end()
    assert (publish(user), [run["metrics"] for run in runs()]) == ([], [{"loss": 2}])


def test_credentials_are_sent_and_never_shown(user, gateway, runs, monkeypatch):
    Writer(user.store, "r").end()
    monkeypatch.setenv("MLFLOW_TRACKING_TOKEN", "dummy-token")
    monkeypatch.setenv("MLFLOW_WORKSPACE", "team")
    gateway.fault = lambda *_: (401, f"{gateway.headers[-1]['Authorization']} is wrong")
    (problem,) = publish(user)
    assert ("answered 401" in problem, "dummy-token" in problem) == (True, False)
    assert [gateway.headers[0][name] for name in ("Authorization", "X-MLFLOW-WORKSPACE")] == [
        "Bearer dummy-token",
        "team",
    ]
    gateway.fault = lambda *_: (302, "sign in")
    assert "redirect" in publish(user)[0]
    assert "/elsewhere" not in dict(gateway.requests)


def test_doctor_asks_the_server(gateway):
    assert services.mlflow(load_settings()).state == "ok"
    gateway.fault = lambda *_: (403, "not for you")
    result = services.mlflow(load_settings())
    assert (result.state, result.detail) == ("failed", f"{gateway.address} answered 403: not for you")


def test_a_private_certificate_has_to_be_trusted(user, server, runs, monkeypatch):
    pem = user.folder / "both.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout - -out -"
    pem.write_bytes(
        subprocess.check_output(["openssl", *request.split(), "-addext", "subjectAltName=IP:127.0.0.1"])
    )
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=pem)
    tls.load_cert_chain(pem)
    tls.verify_mode = ssl.CERT_REQUIRED
    Writer(user.store, "r").end()
    with Gateway(server, tls) as secure:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", secure.address)
        monkeypatch.setenv("MLFLOW_TRACKING_CLIENT_CERT_PATH", str(pem))
        assert "CERTIFICATE_VERIFY_FAILED" in publish(user)[0]
        for name, value in (("INSECURE_TLS", "true"), ("SERVER_CERT_PATH", str(pem))):
            with monkeypatch.context() as patch:
                patch.setenv(f"MLFLOW_TRACKING_{name}", value)
                assert publish(user) == []
    assert len(runs()) == 1


def test_a_job_outlasts_an_outage_with_one_warning_and_no_stored_password(user, server, gateway, runs):
    gateway.fault = lambda *_: (502, "no server")
    env = {**LIVE, "MLFLOW_TRACKING_URI": gateway.address.replace("//", "//ann:dummy%2Fpassword@")}
    script = user.script(
        WAITS, "metrics.record('loss', 2, step=0); wait_for('go'); metrics.record('loss', 1, step=1)"
    )
    job = user.start(user.wrapped(script), env=env)
    wait_for(lambda: len(gateway.requests) > 4)
    gateway.fault = lambda *_: None
    wait_for(lambda: runs() and runs()[0]["metrics"].get("loss") == 2, what="the live point")
    (user.folder / "go").touch()
    stderr = job.communicate()[1]
    (run,), (warning,) = runs("ALL"), warnings_in(stderr)
    assert (job.returncode, run["status"], server.curve(run, "loss")) == (0, "FINISHED", [(0, 2), (1, 1)])
    assert "MLflow is not up to date" in warning
    assert gateway.headers[0]["Authorization"] == "Basic YW5uOmR1bW15L3Bhc3N3b3Jk"
    assert "password" not in (stderr + json.dumps(run)) and b"Fpassword" not in user.stored_bytes()


def test_a_server_that_never_answers_does_not_hold_the_job(user, gateway, runs):
    released = threading.Event()
    gateway.fault = lambda *_: released.wait() and (500, "too late")
    env = {**LIVE, "MLDIAG_EXIT_WAIT": "4", "MLFLOW_HTTP_REQUEST_TIMEOUT": "9999"}
    try:
        done = user.run(user.script("metrics.record('loss', 2); sys.exit(3)"), env=env, check=False)
    finally:
        released.set()
    assert (done.returncode, len(warnings_in(done.stderr))) == (3, 1)
    gateway.fault = lambda *_: None
    assert (publish(user, user.ended().id), runs()[0]["status"]) == ([], "FAILED")


def test_child_runs_are_nested_and_the_first_leaves_nothing_on_the_task(user, server, gateway, runs):
    script = user.script(
        WAITS,
        """
        for rate in (1, 2):
            with mldiag.run(name=f"rate-{rate}", config={"rate": rate}):
                metrics.record("loss", rate, step=0)
                wait_for("go")
        """,
    )
    job = user.start(user.wrapped(script, "--name", "sweep"), env=LIVE)
    wait_for(lambda: runs() and "loss" in runs()[0]["metrics"], what="the first block's point")
    (user.folder / "go").touch()
    assert warnings_in(job.communicate()[1]) == []
    assert publish(user, user.latest().children[1]) == publish(user, user.latest().id) == []
    parent, *children = runs()
    assert (parent["run_name"], parent["params"], "loss" in parent["metrics"]) == ("sweep", {}, False)
    assert [
        (
            run["run_name"],
            run["status"],
            run["params"],
            server.curve(run, "loss"),
            run["tags"]["mlflow.parentRunId"],
        )
        for run in children
    ] == [(f"rate-{n}", "FINISHED", {"rate": str(n)}, [(0, n)], parent["run_id"]) for n in (1, 2)]


def test_a_real_script_that_imports_mlflow_late_and_is_killed_keeps_only_its_own_runs(user, server, runs):
    script = user.script(
        WAITS,
        """
        metrics.record("warm_up", 7, step=0)
        wait_for("go")
        import mlflow
        mlflow.start_run(run_name="sweep")
        for rate in (1, 2):
            mlflow.start_run(run_name=f"rate-{rate}", nested=True)
            mlflow.log_param("rate", rate)
            mlflow.log_metric("loss", rate, step=0)
            if rate == 2:
                os.kill(os.getpid(), signal.SIGKILL)
            mlflow.end_run()
        """,
    )
    job = inside(server, user, user.wrapped(script))
    wait_for(lambda: runs() and "warm_up" in runs()[0]["metrics"], what="mldiag's own run")
    (user.folder / "go").touch()
    assert (warnings_in(job.communicate()[1]), job.returncode % 128) in [([], 9), ([], -signal.SIGKILL % 128)]
    task_run = user.latest()
    for _ in ("live", "afterwards"):
        found = runs()
        assert [(run["run_name"], run["status"], run["params"]) for run in found] == [
            ("sweep", "FAILED", {}),
            ("rate-1", "FINISHED", {"rate": "1"}),
            ("rate-2", "FAILED", {"rate": "2"}),
        ]
        assert [run["tags"]["mldiag.run_id"] for run in found] == [task_run.id, *task_run.children]
        assert (server.curve(found[0], "mldiag/warm_up"), server.curve(found[1], "loss")) == (
            [(0, 7)],
            [(0, 1)],
        )
        assert "mldiag.verdict" in found[0]["tags"] and "mldiag/loss" not in found[1]["metrics"]
        assert publish(user, task_run.id) == []
