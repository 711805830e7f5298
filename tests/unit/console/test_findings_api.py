"""The routes for a run's explanation and its stack samples, and what the pages say without a script."""

import dataclasses

from mldiag.model.captures import Capture
from mldiag.store.formats.layout import RunLayout
from mldiag.store.formats.trace_summaries import XPLANE
from tests.support.chrome_traces import converted, span, step
from tests.support.console import Bucket
from tests.support.console_readers import console, text
from tests.support.findings import rank_time
from tests.support.sampled_runs import sampled, stacks, waits_for_input
from tests.support.stored import Writer
from tests.support.timelines import nightly
from tests.support.user import strict_json


def test_the_explanation_is_the_commands_for_each_attempt(user):
    sampled(user.store, "r", [waits_for_input()], started_at=1.0).end("failed", 1)
    sampled(user.store, "r", [rank_time(forward=15, backward=25)], attempt="a2").end()
    with console() as client:
        first, newest = (client.get(f"/api/v1/runs/r/explanation{q}").text for q in ("?attempt=a1", ""))
        assert client.get("/api/v1/runs/r/explanation?attempt=a3").status_code == 404
        failed, healthy = client.get("/runs/r?attempt=a1"), client.get("/runs/r")
        assert text(client.get("/runs/r/speed"), "findings").startswith("No findings Nothing that was")
    assert strict_json(first) == user.json("explain", "r", "--attempt", "a1")
    assert strict_json(newest) == user.json("explain", "r")
    [finding] = strict_json(first)["findings"]
    assert text(failed, "finding").endswith(f"{finding['summary']} {finding['advice']}")
    assert failed.text.index('id="verdict"') < failed.text.index('id="finding"')
    assert '/runs/r/speed?attempt=a1">See why' in failed.text and not text(healthy, "finding")


def test_a_run_without_measurements_is_not_called_healthy(user):
    writer = Writer(user.store, "r")
    with console() as client:
        assert text(client.get("/runs/r/speed"), "findings").startswith("Nothing is measured yet")
        writer.end()
        assert text(client.get("/runs/r/speed"), "findings").startswith("Nothing was measured")


def test_one_ranks_stacks_cost_one_hosts_file(user):
    samples = [stacks(rank, ("python", 1.0, 0.5, [("f", "a.py", rank)])) for rank in range(4)]
    for ranks in ((2, 3), (0, 1)):
        times = [rank_time(rank, python=10) for rank in ranks]
        sampled(user.store, "r", times, [samples[rank] for rank in ranks], host=f"h{ranks[0]}")
    bucket, path = Bucket(user.store), "/api/v1/runs/r/stack-samples"
    with console(store=bucket.uri) as client:
        assert client.get(f"{path}?rank=3").json() == {"stack_samples": [dataclasses.asdict(samples[3])]}
        assert len([each for each in bucket.read(".json") if "/info/" in each]) == 1
        assert client.get(path).json() == {"stack_samples": list(map(dataclasses.asdict, samples))}
        assert client.get(f"{path}?rank=4").json() == {"stack_samples": []}


def test_the_hosts_hidden_work_is_no_part_of_the_step(user):
    on_gpu = rank_time(compute=40, launch=10, hidden={"input": 3.0}, device="gpu", device_idle=0.2)
    sampled(user.store, "r", [on_gpu]).end()
    with console() as client:
        page = client.get("/runs/r/speed")
    assert text(page, "step").startswith("The mean step 50 ms over 100 steps")
    assert "computing 40 ms 80%" in text(page, "parts")
    assert text(page, "hidden-work").endswith("gains nothing. waiting for input 30 ms no cost")
    assert text(page, "device-idle") == "The device is idle 20% of the time."


def test_the_runs_page_never_reads_a_trace_and_the_speed_tab_only_once(user):
    events = [each for n in range(3) for each in (step(n, n * 1e4, 1e4), span("aten::mm", n * 1e4, 9e3))]
    session = user.store / RunLayout.of("r").session("a1", "steps-0-2")
    session.mkdir(parents=True)
    converted(user.folder, events).rename(session / f"h0-rank0{XPLANE}")
    Writer(user.store, "r", captures=[Capture("steps-0-2", 0, "scheduled", "done", 0, 0, 2)]).end()
    bucket = Bucket(user.store)
    with console(store=bucket.uri) as client:
        assert client.get("/runs/r").is_success and not bucket.read(XPLANE)
        assert "10 ms over 3 steps, from a trace" in text(client.get("/runs/r/speed"), "step")
        assert client.get("/api/v1/runs/r/explanation").json() == user.json("explain", "r")
    assert len(bucket.read(XPLANE)) == 1


def test_a_comparison_names_the_findings_that_are_new_and_those_that_are_gone(user):
    healthy, slow = rank_time(forward=15, backward=25), waits_for_input(function="<b>")
    runs = [nightly(user.store, night, rank_times=[t]) for night, t in enumerate((healthy, slow, healthy))]
    with console() as client:
        worse, better = (client.get(f"/runs/{run}/compare") for run in runs[1:])
        found = client.get(f"/api/v1/runs/{runs[1]}/comparison").json()
    assert "<b> (data.py:41)" in text(worse, "new-findings") and "fixed-findings" not in worse.text
    assert "<b> (data.py:41)" in text(better, "fixed-findings") and "new-findings" not in better.text
    assert ([each["kind"] for each in found["new_findings"]], found["fixed_findings"]) == (["input"], [])
