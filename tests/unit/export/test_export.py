import csv
import io
import math

import pyarrow.parquet
import pytest

from tests.support.console import Bucket
from tests.support.in_process_cli import user as user
from tests.support.stored import Writer, console_client, task
from tests.support.user import strict_json

ODD = '=1+1, "ü"\nnext'
VALUES = [-0.1, math.nan, math.inf, 1e-300]


def rows_of(form, data):
    if form == "csv":
        return list(csv.DictReader(io.StringIO(data.decode(), newline="")))
    if form == "jsonl":
        return [strict_json(line) for line in data.splitlines()]
    return pyarrow.parquet.read_table(io.BytesIO(data)).to_pylist()


@pytest.mark.parametrize("form", ["csv", "jsonl", "parquet"])
def test_every_point_comes_back_exactly_from_the_command_and_the_console(user, form):
    Writer(user.store, "r").record([0, 1, 2], {"loss": [9, 8, 7]}).end("failed", 1)
    retry = Writer(user.store, "r", attempt="a2", name="@cmd\udc80").record([1, 2**60], {"loss": [6, 5]})
    retry.record(range(4), {ODD: VALUES}).end()
    user.mldiag("export", "r", "-o", f"out/metrics.{form.upper()}")
    data = (user.folder / f"out/metrics.{form.upper()}").read_bytes()
    rows, guard = rows_of(form, data), "'" * (form == "csv")
    assert [(row["metric"], int(row["step"]), repr(float(row["value"]))) for row in rows] == [
        *((guard + ODD, step, repr(value)) for step, value in enumerate(VALUES)),
        *(("loss", step, value) for step, value in [(0, "9.0"), (1, "6.0"), (2**60, "5.0")]),
        *(("loss", step, value) for step, value in [(1, "8.0"), (2, "7.0")]),
    ]
    assert [(int(row["attempt"]), str(row["replaced"])) for row in rows[4:]] == [
        *[(1, "False"), (2, "False"), (2, "False")],
        *[(1, "True"), (1, "True")],
    ]
    assert rows[0]["run_name"].startswith(f"{guard}@cmd")
    with console_client() as client:
        download = client.get(f"/api/v1/runs/r/export?format={form}")
        first_try = client.get(f"/api/v1/runs/r/export?format={form}&attempt=a1")
    assert download.content == data and f'filename="r.{form}"' in download.headers["content-disposition"]
    assert [float(row["value"]) for row in rows_of(form, first_try.content)] == [9, 8, 7]


def test_runs_names_and_ranks_can_be_chosen(user):
    Writer(user.store, "a").record([0], {"loss": [1], "lr": [2]}).record([0], {"loss": [3]}, rank=1).end()
    Writer(user.store, "b").record([0], {"lr": [4]}).end()

    def exported(*flags):
        rows = rows_of("csv", user.mldiag("export", "a", "b", "a", *flags).stdout.encode())
        return [(row["run_id"], row["metric"], row["value"]) for row in rows]

    assert exported() == [("a", "loss", "1.0"), ("a", "loss", "3.0"), ("a", "lr", "2.0"), ("b", "lr", "4.0")]
    assert exported("--metric", "loss") == [("a", "loss", "1.0"), ("a", "loss", "3.0")]
    assert exported("--rank", "1") == [("a", "loss", "3.0")]


def test_the_table_of_runs_keeps_each_config_value(user):
    first = {"optimizer": {"lr": 1}, "seed": 2**64, "tag": 1, "amp": True, "a": {"b": 1}, "a.b": 2}
    Writer(user.store, task=task("vision"), config=first).record([7], {"loss": [0.5]}).end()
    Writer(user.store, "b", config={"optimizer": {"lr": 0.5}, "tag": "x", "layers": [1, 2]})
    user.mldiag("export", "--runs", "-o", "runs.parquet")
    columns = pyarrow.parquet.read_table(user.folder / "runs.parquet").to_pydict()
    assert (columns["state"], columns["pipeline"]) == (["running", "succeeded"], [None, "vision"])
    assert {name: cells for name, cells in columns.items() if "." in name} == {
        "config.a": [None, '{"b": 1}'],
        "config.a.b": [None, 2],
        "config.amp": [None, True],
        "config.layers": ["[1, 2]", None],
        "config.optimizer.lr": [0.5, 1.0],
        "config.seed": [None, str(2**64)],
        "config.tag": ["x", "1"],
        "metrics.loss": [None, 0.5],
    }


@pytest.mark.parametrize(
    ("flags", "code", "cause"),
    [
        (["r", "--metric", "los", "-o", "kept.csv"], 1, "Did you mean 'loss'?"),
        (["r", "--host", "h9", "-o", "kept.csv"], 1, "It has: h0"),
        (["r", "--rank", "7", "-o", "kept.csv"], 1, "Rank 7 recorded nothing"),
        (["r", "-o", "kept.csv/below.csv"], 1, "Cannot write"),
        (["r", "-o", "metrics.xlsx"], 2, "or give --format"),
        ([], 2, "Name a run"),
    ],
)
def test_a_wrong_request_names_its_cause_and_spoils_no_file(user, flags, code, cause):
    Writer(user.store, "r").record([0], {"loss": [1]}).end()
    (user.folder / "kept.csv").write_text("before")
    done = user.mldiag("export", *flags, check=False)
    assert done.returncode == code and cause in done.stderr
    assert (user.folder / "kept.csv").read_text() == "before"


def test_each_chunk_is_read_once_and_a_damaged_one_is_reported(user):
    writer = Writer(user.store, "r")
    for step in range(3):
        writer.record([step], {"a": [1], "b": [2]})
    writer.end()
    next(user.store.rglob("00000001.chunk")).write_bytes(b"torn")
    assert "00000001.chunk is left out" in user.mldiag("export", "r").stderr
    bucket = Bucket(user.store)
    with console_client(store=bucket.uri) as client:
        answer = client.get("/api/v1/runs/r/export")
    assert (len(rows_of("csv", answer.content)), answer.headers["x-files-left-out"]) == (4, "1")
    assert len(bucket.read(".chunk")) == 3
