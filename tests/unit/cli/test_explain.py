"""``mldiag explain``, ``mldiag show`` and the Python functions, on stored runs whose times are known."""

import dataclasses
import json

import pytest

import mldiag
from mldiag.model.step_parts import Hotspot, Place
from tests.support.chrome_traces import launched, step
from tests.support.findings import rank_time
from tests.support.in_process_cli import user as user
from tests.support.stored import Writer

DECODE = Place("/src/data.py", 41, "decode_image")


def slow(rank=0, where=DECODE):
    hotspots = [Hotspot("input", where, 5.0), Hotspot("python", Place("/src/train.py", 7, "mix"), 2.5)]
    return rank_time(rank, input=50, python=25, forward=10, backward=15, hotspots=hotspots)


def printed(user, *arguments):
    return [" ".join(line.split()) for line in user.mldiag(*arguments).stdout.splitlines()]


def test_the_json_and_python_give_the_same_findings_largest_first(user):
    Writer(user.store, "r", rank_times=[slow()]).end()
    found = user.json("explain", "r")
    assert [(each["kind"], each["share"]) for each in found["findings"]] == [("input", 0.5), ("python", 0.25)]
    assert found["findings"][0]["where"] == {"file": "/src/data.py", "line": 41, "function": "decode_image"}
    assert found["step"] == pytest.approx(
        {"input": 0.05, "forward": 0.01, "backward": 0.015, "python": 0.025}
    )
    assert found["device_idle"] is None
    assert (
        found == dataclasses.asdict(mldiag.explain("r")) == dataclasses.asdict(mldiag.explain(user.latest()))
    )
    assert user.json("show", "r")["findings"] == found["findings"]


def test_the_text_has_every_finding_whole_and_show_has_the_first(user):
    Writer(user.store, "r", rank_times=[slow()]).end()
    lines, findings = printed(user, "explain", "r"), mldiag.explain("r").findings
    assert lines[0] == "2 findings in stack samples of 100 steps."
    assert {
        "where /src/data.py:41, in decode_image",
        "waiting for input 50 ms 50.0%",
        "all 100 ms 100.0%",
    } < set(lines)
    for finding in findings:
        for text in (finding.summary, finding.advice, *finding.evidence):
            assert any(line.endswith(text) for line in lines)
    assert printed(user, "show", "r")[-2:] == [
        f"finding {findings[0].text}",
        "`mldiag explain r` shows 1 more.",
    ]


def test_a_healthy_run_is_told_from_one_that_was_not_measured(user):
    Writer(user.store, "healthy", rank_times=[rank_time(forward=10, backward=20)]).end()
    Writer(user.store, "short").end()
    assert "nothing that mldiag checks slows this job" in printed(user, "explain", "healthy")[0]
    assert printed(user, "explain", "short")[0] == "No findings, but the time of its steps was not measured."
    assert not any(line.startswith("finding") for line in printed(user, "show", "healthy"))


def test_ranks_of_all_hosts_stand_side_by_side_with_the_one_that_a_finding_names(user):
    waits = [rank_time(rank, forward=40, communication=60) for rank in range(11)]
    Writer(user.store, "r", ranks=list(range(11)), rank_times=waits).end()
    loads = rank_time(11, forward=40, input=60, device="gpu", hidden={"python": 0.6})
    Writer(user.store, "r", host="h1", ranks=[11], rank_times=[loads]).end()
    lines = printed(user, "explain", "r")
    assert "part of a step time share " + " ".join(f"rank {n}" for n in (*range(7), 11)) in lines
    assert "waiting for input 5 ms 5.0% 0 0 0 0 0 0 0 60 ms" in lines
    assert "your own Python 0.5 ms 0 0 0 0 0 0 0 6 ms" in lines  # what the device's work hides
    assert lines[-1] == "The tables show 8 of 12 ranks. The JSON has them all."


def test_an_attempt_is_chosen_by_its_number_or_id(user):
    Writer(user.store, "r", attempt="first", started_at=100.0, rank_times=[slow()]).end("failed", 1)
    Writer(user.store, "r", attempt="second", rank_times=[rank_time(forward=10)]).end()
    assert user.json("explain", "r")["findings"] == []
    assert len(user.json("explain", "r", "--attempt", "1")["findings"]) == 2
    assert len(mldiag.explain("r", user.store, attempt="first").findings) == 2
    assert user.mldiag("explain", "r", "--attempt", "3", check=False).returncode == 1


def test_names_cannot_steer_the_terminal(user):
    Writer(user.store, "r", rank_times=[slow(where=Place("/a\n\x1b[2J.py", 1, "f\x1b]0;x\x07"))]).end()
    for command in ("explain", "show"):
        text = user.mldiag(command, "r").stdout
        assert "[2J.py" in text and text.replace("\n", "").isprintable()


def write_trace(path, rank):
    """Ten steps of 10 ms, in each of which the GPU computes for 2 ms."""
    events = []
    for number in range(10):
        at = 10_000 * number
        events += [step(number, at, 10_000), *launched("aten::mm", at + 100, "gemm", at + 200, 2000)]
    path.write_text(json.dumps({"distributedInfo": {"rank": rank}, "traceEvents": events}))
    return path


@pytest.mark.parametrize("words", ["--trace a b c", "--trace a --trace b --trace=c", "--trace a --json b c"])
def test_traces_are_given_after_one_flag_or_several(user, words):
    paths = [write_trace(user.folder / f"{name}.json", rank) for rank, name in enumerate("abc")]
    arguments = [word + ".json" * (word[-2:].strip("=") in "abc") for word in words.split()]
    found = user.json("explain", *arguments)
    assert [each["rank"] for each in found["ranks"]] == [0, 1, 2]
    assert found["device_idle"] == pytest.approx(0.8, abs=0.02)
    assert found == dataclasses.asdict(mldiag.explain_traces(paths))
    assert len(mldiag.explain_traces(str(paths[0])).ranks) == 1
    assert any(line.startswith("the device is idle") for line in printed(user, "explain", "--trace", *paths))


@pytest.mark.parametrize(
    ("arguments", "code", "says"),
    [
        ([], 2, "Name one run"),
        (["a", "b"], 2, "Name one run"),
        (["--trace", "t.json", "--attempt", "1"], 2, "does not go with --trace"),
        (["--trace", "missing.json"], 1, "missing.json"),
        (["--trace", "t.json"], 1, "t.json"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_printed_as_json(user, arguments, code, says):
    (user.folder / "t.json").write_text("not a trace")
    done = user.mldiag("explain", "--json", *arguments, check=False)
    assert (done.returncode, done.stdout, says in done.stderr) == (code, "", True)


def test_a_glob_that_matches_nothing_is_not_a_healthy_job(tmp_path):
    with pytest.raises(mldiag.MLDiagError, match="no trace"):
        mldiag.explain_traces(tmp_path.glob("*.json"))


def test_a_steps_parts_are_listed_after_the_jobs_own_metrics_and_are_none_of_them(user):
    writer = Writer(user.store, "r").record([0], {"system/host/cpu_percent": [9]}, "system", None)
    writer.record([0], {"step_parts/input": [0.5]}, "step_parts").record([0], {"top1": [0.7]}).end()
    assert user.json("metrics", "r") == ["top1", "step_parts/input", "system/host/cpu_percent"]
    assert list(user.latest().last_values().values) == ["top1"]
