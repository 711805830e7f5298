"""What may happen between a job's submission and its end."""

import threading
import time

from google.auth.exceptions import RefreshError, TransportError

from mldiag.job import Job
from mldiag.model.states import Outcome
from mldiag.publish.google.rest import timestamp
from mldiag.publish.publisher import Publisher
from mldiag.remote.finalizer import Finalizer
from mldiag.settings import load_settings
from mldiag.vertex import ending
from mldiag.vertex.follower import Follower
from mldiag.vertex.service import CUSTOM_JOBS, is_passing
from mldiag.vertex.state import TIMED_OUT, State
from mldiag.vertex.training import parse_pending_timeout

NAME, HOSTS = (
    "projects/p/locations/us-central1/customJobs/1",
    ("workerpool0-0", "workerpool1-0", "workerpool1-1"),
)


def state(word, **more):
    job = {
        "name": NAME,
        "state": f"JOB_STATE_{word}",
        "createTime": timestamp(time.time() - 5 * 3600),
        **more,
    }
    return State(job, job)


def outsider(say=print, **settings):
    job = Job(load_settings(settings), "train")
    return Finalizer(job, job.masker(), say)


def store_agents(outsider, outcomes):
    for host, outcome in zip(HOSTS, outcomes, strict=True):
        status = outsider.status(host, time.time())
        status.outcome, status.ended_at = outcome, outcome and time.time()
        Finalizer(outsider.job, outsider.job.masker(), print).write(status)


def store_end(outsider, state, troubles=()):
    return ending.store_end(
        outsider, ending.agents_of(outsider), state, troubles, [], {}, outsider.job.masker()
    )


def test_only_a_job_that_has_never_run_is_given_up_for_waiting():
    preempted = state("PENDING", startTime=timestamp(time.time() - 3600))
    assert "still waiting" in state("PENDING").reason_to_give_up(7200, None)
    assert state("PENDING").reason_to_give_up(parse_pending_timeout("Off"), None) is None
    assert (preempted.reason_to_give_up(7200, None), preempted.reason_to_give_up(7200, 0)) == (
        None,
        TIMED_OUT,
    )
    assert state("SUCCEEDED").reason_to_give_up(7200, 0) is None


def test_a_console_that_does_not_answer_costs_no_status(user, monkeypatch):
    # In place of a silent server, since the thread that waits for it outlives the test.
    monkeypatch.setattr(Publisher, "publish", lambda *_: threading.Event().wait())
    said, stopped = [], Outcome("cancelled", signal="SIGTERM")
    own = outsider(said.append, publish_to="ml_diagnostics", google_location="us-east1", exit_wait=2)
    store_agents(own, [Outcome("succeeded"), stopped, stopped])
    store_end(own, state("SUCCEEDED"))
    assert user.latest().state == "succeeded"
    assert said == ["warning: ML Diagnostics did not take the run's end in time"]


def test_of_a_pool_that_is_low_on_memory_the_replica_that_was_killed_is_named():
    own, stopped = outsider(), Outcome("cancelled", signal="SIGTERM")
    store_agents(own, [stopped, stopped, None])
    verdict = store_end(own, state("FAILED"), ["Replicas low on memory: workerpool1."]).verdict
    assert (verdict.cause, verdict.host) == ("host_oom", "workerpool1-1")


class Service:
    """Its job is seen to be pending once."""

    project = "p"

    def __init__(self):
        self.labels, self.words = None, iter(["PENDING", "SUCCEEDED"])

    def make_once(self, kind, labels, create):
        self.labels = labels
        return create()

    def get(self, name):
        return state(next(self.words), labels=self.labels).job


def test_a_job_without_an_agent_is_not_lost_while_it_is_followed(user, monkeypatch):
    follower = Follower(Service(), Job(load_settings(), "train"), (), print)
    follower.make(CUSTOM_JOBS, lambda: NAME)
    monkeypatch.setattr(ending, "_BETWEEN_BEATS", 0)
    before = time.time()
    follower.wait(0, None)
    assert user.latest().writers()[0].heartbeat_at >= before


def test_only_a_passing_failure_to_renew_credentials_is_waited_out():
    unreachable = RefreshError("The metadata server is away.")
    unreachable.__cause__ = TransportError()
    refused = "Unable to acquire impersonated credentials"
    errors = [
        unreachable,
        *(RefreshError(refused, f'{{"error": {{"code": {code}}}}}') for code in (503, 403)),
    ]
    assert [is_passing(error) for error in errors] == [True, True, False]


def test_credentials_that_are_missing_cost_a_warning(user):
    variables = {"MLDIAG_PUBLISH_TO": "cloud_logging", "GOOGLE_APPLICATION_CREDENTIALS": "missing.json"}
    script = "import mldiag, time; time.sleep(2); mldiag.metrics.record('loss', 1)"
    done = user.run(user.script(script), env=variables)
    assert ("DefaultCredentialsError" in done.stderr, "Traceback" in done.stderr) == (True, False)
