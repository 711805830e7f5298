import json
import math
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import mldiag
from mldiag.logs import Definition, Filter, LogMetrics
from tests.support.console import Bucket
from tests.support.stored import Writer, task

LOSS = Definition("log/loss", number_after="loss")


def runs_of(store, run_id="r"):
    return [mldiag.open_store(store).run(run_id)]


def curve(store, definition=LOSS, **options):
    log_metrics = LogMetrics(str(store))
    log_metrics.definitions.save(runs_of(store), definition)
    series = log_metrics.series(runs_of(store), definition.name, **options)
    return list(zip(series.steps, series.values, strict=True))


def test_the_step_comes_from_the_line_then_the_job_then_the_order(tmp_path):
    Writer(tmp_path / "a", "r").print("step 100 loss=3\nval_loss=9\nstep 200 loss=2\nfinal loss=1\n").end()
    assert curve(tmp_path / "a") == [(100, 3), (200, 2), (200, 1)]

    job = Writer(tmp_path / "b", "r").record(range(10), {"lr": [1] * 10})
    job.print("loss=3\n", after=4.5).print("loss=2\n", after=7.5).print("step 50 loss=1\n", after=8).end()
    assert curve(tmp_path / "b") == [(4, 3), (7, 2), (50, 1)]

    Writer(tmp_path / "c", "r").print("loss=3\nloss is fine\nloss=2\nloss=nan\n").end()
    *first, last = curve(tmp_path / "c")
    assert first == [(0, 3), (1, 2)] and last[0] == 2 and math.isnan(last[1])


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ([10, 20, 10, 20, 10], [10, 20, 30, 40, 50]),
        ([0, 1, 2, 0, 1, 0], [0, 1, 2, 3, 4, 5]),
        ([1, 1, 2, 3, 2, 3], [1, 1, 2, 3, 2, 3]),  # two processes, one a little behind: no epoch
    ],
)
def test_steps_that_start_again_in_each_epoch_count_on(tmp_path, printed, expected):
    Writer(tmp_path, "r").print("".join(f"step {step} loss=1\n" for step in printed)).end()
    assert [step for step, _ in curve(tmp_path)] == expected


def test_the_step_may_follow_another_word(tmp_path):
    Writer(tmp_path, "r").print("iter 7 step 1 loss=3\n").end()
    assert curve(tmp_path, Definition("log/loss", number_after="loss", step_after="iter")) == [(7, 3)]


def test_a_later_attempt_replaces_the_curve_from_its_first_step(tmp_path):
    now = time.time()
    Writer(tmp_path, "r", started_at=now - 9).print("step 1 loss=1\nstep 2 loss=2\nstep 3 loss=3\n").end()
    Writer(tmp_path, "r", attempt="a2", started_at=now - 5).print("step 2 loss=20\n").end()
    Writer(tmp_path, "r", attempt="a3").print("it died early\n").end()
    assert curve(tmp_path) == [(1, 1), (2, 20)]
    assert curve(tmp_path, attempt="a1") == curve(tmp_path, attempt="1") == [(1, 1), (2, 2), (3, 3)]
    assert curve(tmp_path, attempt="a3") == []
    with pytest.raises(mldiag.NotFoundError, match="It has: a1, a2, a3"):
        curve(tmp_path, attempt="a4")


def test_a_number_is_the_lowest_ranks_and_a_count_is_of_all(tmp_path):
    Writer(tmp_path, "r", host="a", ranks=[2]).print("step 1 loss=7\nWARNING: step 1\n").end()
    text = "[rank1]: step 1 loss=6\n[rank0]: step 1 loss=5\nWARNING: step 1\nERROR: step 4\n"
    Writer(tmp_path, "r", host="b", ranks=[0, 1]).print(text).end()
    assert curve(tmp_path) == [(1, 5)]
    assert curve(tmp_path, Definition("log/one", Filter(rank=1), "loss")) == [(1, 6)]
    assert curve(tmp_path, Definition("log/a", Filter(host="a"), "loss")) == [(1, 7)]
    assert curve(tmp_path, Definition("log/gone", Filter(host="gone"), "loss")) == []
    assert curve(tmp_path, Definition("log/bad", Filter(severity="warning"))) == [(1, 2), (4, 3)]


def test_recorded_metrics_can_be_counted(tmp_path):
    Writer(tmp_path, "r").record(range(4), {"loss": [1, math.nan, 2, math.inf], "lr": [1] * 4}).end()
    assert curve(tmp_path, Definition("log/nans", Filter(name="loss", severity="warning"))) == [
        (1, 1),
        (3, 2),
    ]


def test_only_new_chunks_are_read_and_a_finished_run_never_again(tmp_path):
    writer, bucket = Writer(tmp_path, "r").print("loss=3\n").print("loss=2\n"), Bucket(tmp_path)
    LogMetrics(str(tmp_path)).definitions.save(runs_of(tmp_path), LOSS)
    log_metrics = LogMetrics(bucket.uri)
    with ThreadPoolExecutor(4) as pool:
        runs = runs_of(bucket.uri)
        assert list(pool.map(lambda _: log_metrics.series(runs, "log/loss").values, range(4))) == [[3, 2]] * 4
    writer.print("loss=1\n").end()
    assert log_metrics.series(runs_of(bucket.uri), "log/loss").values == [3, 2, 1]
    assert len(bucket.read("00000000.chunk")) == len(bucket.read("00000001.chunk")) == 1
    bucket.requests.clear()
    assert log_metrics.series(runs_of(bucket.uri), "log/loss").values == [3, 2, 1]
    assert not [path for verb, path in bucket.requests if verb != "ls" and "/status/" not in path]


def test_a_scope_is_a_run_or_its_task_and_never_another_pipeline(tmp_path):
    tasks = {
        "first": task("vision"),
        "later": task("vision", pipeline_run="tomorrow", index=3),
        "other task": task("vision", "evaluate"),
        "other pipeline": task("speech"),
    }
    ids = {key: Writer(tmp_path, task=each).run_id for key, each in tasks.items()}
    ids |= {key: Writer(tmp_path, key, name="vision.train").run_id for key in ("loose", "namesake")}
    log_metrics, runs = (
        LogMetrics(str(tmp_path)),
        {key: runs_of(tmp_path, run_id) for key, run_id in ids.items()},
    )
    log_metrics.definitions.save(runs["first"], Definition("log/mine"))
    log_metrics.definitions.save(runs["first"], Definition("log/ours", scope="task"))
    log_metrics.definitions.save(runs["loose"], Definition("log/named", scope="task"))
    assert {key: LogMetrics(str(tmp_path)).names(each) for key, each in runs.items()} == {
        "first": ["log/mine", "log/ours"],
        "later": ["log/ours"],
        "other task": [],
        "other pipeline": [],
        "loose": ["log/named"],
        "namesake": ["log/named"],
    }
    with pytest.raises(mldiag.NotFoundError, match="no log-based metric 'log/ours'"):
        log_metrics.definitions.delete(runs["other pipeline"], "log/ours")
    log_metrics.definitions.delete(runs["later"], "log/ours")
    assert log_metrics.names(runs["first"]) == ["log/mine"]


def test_a_name_is_kept_exactly_and_never_overwritten(tmp_path):
    Writer(tmp_path, "r").end()
    log_metrics, runs, name = LogMetrics(str(tmp_path)), runs_of(tmp_path), "log/../<b>Ünï/%2F"
    assert log_metrics.definitions.save(runs, Definition(name)) == log_metrics.definitions.save(
        runs, Definition(name)
    )
    with pytest.raises(mldiag.MLDiagError, match="already has a metric"):
        log_metrics.definitions.save(runs, Definition(name, number_after="loss", scope="task"))
    assert log_metrics.names(runs) == [name]
    (file,) = tmp_path.glob("log-metrics/*/*")
    assert json.loads(file.read_text())["format"] == 2


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"format": 3}, "Upgrade mldiag"),
        ({"filter": {"min_step": "7"}}, "damaged"),
        ({"filter": {"kind": ["noise"]}}, "damaged"),
        ({"number_after": 7}, "damaged"),
        ({"filter": None}, "damaged"),
    ],
)
def test_a_damaged_or_newer_definition_spoils_no_other(tmp_path, change, says):
    Writer(tmp_path, "r").end()
    log_metrics = LogMetrics(str(tmp_path))
    log_metrics.definitions.save(runs_of(tmp_path), LOSS)
    (file,) = tmp_path.glob("log-metrics/*/*")
    file.with_name("other.json").write_text(json.dumps({**json.loads(file.read_text()), **change}))
    found, (problem,) = log_metrics.definitions.of(runs_of(tmp_path))
    assert found == [LOSS] and "other.json" in problem and says in problem
