"""A remote job's follower ends the task's log with the first finding, which it takes from the store."""

import time

import pytest

import mldiag
from mldiag.job import Job
from mldiag.model.machine_use import MachineUse, MemoryUse
from mldiag.model.states import Outcome
from mldiag.remote.backend import JobBackend
from mldiag.remote.follower import JobFollower
from mldiag.remote.kubernetes.backend import PodBackend
from mldiag.remote.snapshot import JobSnapshot
from mldiag.settings import load_settings
from tests.support.findings import rank_time
from tests.support.stored import Writer

SUCCEEDED = JobSnapshot("job", phase="succeeded", outcome=Outcome("succeeded", 0))


class EndedJob(JobBackend):
    title = "The test"
    submit = observe = read_log = cancel = None


def follower_of(user, backend, said, hosts):
    job = Job(load_settings(), "train", "r", host="h0")
    for rank, fields in enumerate(hosts):
        place = {"attempt": job.attempt, "host": f"h{rank}", "ranks": [rank], "started_at": time.time() - 60}
        Writer(user.store, "r", **place, **fields).end(after=60)
    follower = JobFollower(backend, job, say=said.append)
    follower.snapshot = SUCCEEDED
    return follower


def test_the_hosts_are_joined_and_the_followers_own_status_changes_no_finding(user):
    unused = MachineUse(seconds=60, memory=MemoryUse(64 * 2**30, "vertex", 2**30))
    waits = {"rank_times": [rank_time(0, forward=40, communication=60)], "machine": unused}
    loads, said = {"rank_times": [rank_time(1, forward=40, input=60)]}, []
    follower = follower_of(user, EndedJob(), said, [waits, loads])
    before, final = mldiag.explain("r").findings, follower.finalize()
    assert [(each.kind, each.rank) for each in final.findings] == [("input", 1), ("unused_resources", None)]
    assert said == [f"{before[0].text} `mldiag explain r` has 1 more."]
    assert len(user.latest().writers()) == 3 and mldiag.explain("r").findings == before


@pytest.mark.parametrize(("waste", "log_is_shown", "lines"), [(60, False, 1), (60, True, 0), (0, False, 0)])
def test_a_pods_finding_is_said_unless_its_own_log_has_been_shown(user, waste, log_is_shown, lines):
    said, hosts = [], [{"rank_times": [rank_time(forward=40, input=waste)]}]
    follower_of(user, PodBackend(None, "base", None, None), said, hosts).finalize(log_is_shown=log_is_shown)
    assert len(said) == lines
