import math
import time

import pytest

from mldiag.console.api.series_schemas import RunMetrics, SeriesList
from mldiag.model.captures import Capture
from tests.support.stored import Writer, console_client

RUN = "/api/v1/runs/r"


@pytest.fixture
def client(user):
    """Try 1 fails at step 9. Try 2 goes on from step 5, on two hosts, and is profiled."""
    began = time.time() - 1000
    first = Writer(user.store, "r", try_number=1, started_at=began)
    first.record(range(10), {"loss": [1] * 10}).end("failed", 1, after=10)
    for rank in (0, 1):
        own = {"host": f"h{rank}", "ranks": [rank], "started_at": began + 100}
        captures = [Capture("steps-6-7", rank, "scheduled", "done", began + 108, 6, 7)]
        writer = Writer(user.store, "r", attempt="a2", try_number=2, captures=captures, **own)
        writer.record(range(5, 9), {"loss": [rank + 2] * 3 + [math.nan], "mfu": [0.5] * 4}, rank=rank)
        writer.record([5], {"system/cpu_percent": [10 + rank]}, "system", None).end(after=10)
    with console_client() as client:
        yield client


def series(client, **query):
    answer = client.get(f"{RUN}/series", params=query)
    SeriesList.model_validate_json(answer.text)
    return answer.json()["series"]


def test_metrics_come_in_sections_with_the_marks_for_their_charts(client):
    about = RunMetrics.model_validate_json(client.get(f"{RUN}/metrics").text)
    assert [(each.name, each.section, each.unit) for each in about.metrics] == [
        ("loss", "model", None),
        ("mfu", "performance", None),
        ("system/cpu_percent", "system", "percent"),
    ]
    assert (about.ranks, about.hosts, about.poll_seconds) == ([0, 1], ["h0", "h1"], None)
    marks = [(mark.kind, mark.step, mark.end_step) for mark in about.marks if mark.kind != "event"]
    assert marks == [("retry", 5, None), ("capture", 6, 7)]


def test_a_series_is_chosen_by_try_rank_host_and_range(client):
    (joined,) = series(client, name="loss")
    assert joined["steps"] == list(range(9)) and joined["values"] == [1] * 5 + [2] * 3 + ["NaN"]
    assert series(client, name="loss", **{"try": 1})[0]["values"] == [1] * 10
    by_rank = series(client, name="loss", rank=[1, 0, 7], attempt="a2")
    assert [(each["rank"], each["values"][0]) for each in by_rank] == [(1, 3), (0, 2)]
    assert series(client, name="system/cpu_percent", host="h1")[0]["values"] == [11]
    # With the nearest point beyond each end, so that the line reaches the chart's edges.
    assert series(client, name="loss", **{"from": 2, "to": 3})[0]["steps"] == [1, 2, 3, 4]
    during = {"x": "time", "from": joined["times"][6], "to": joined["times"][6]}
    assert series(client, name="loss", **during)[0]["steps"] == [5, 6, 7]


@pytest.mark.parametrize(
    ("query", "status", "cause"),
    [
        ("name=los", 404, "Did you mean 'loss'?"),
        ("name=loss&try=3", 404, "It has: try 1, try 2"),
        ("name=loss&from=5&to=1", 400, "Swap"),
        ("name=loss&from=nan", 400, "from: "),
        ("name=loss&" * 11 + "buckets=10000", 400, "Ask for fewer"),
    ],
)
def test_a_wrong_request_is_told_the_fix(client, query, status, cause):
    answer = client.get(f"{RUN}/series?{query}")
    assert answer.status_code == status and cause in answer.json()["message"]
