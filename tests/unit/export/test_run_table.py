"""Exports of the runs table, and of several runs' points with their config."""

import codecs
import math

import pytest

from mldiag.console.api import export
from mldiag.export import run_table, tables
from tests.support.in_process_cli import user as user
from tests.support.listing import ids
from tests.support.stored import Member, Writer, console_client, task
from tests.unit.export.test_export import rows_of

FORMS = ["csv", "jsonl", "parquet"]


@pytest.mark.parametrize("form", FORMS)
def test_the_table_has_every_matching_run_in_the_lists_order(user, form, monkeypatch):
    monkeypatch.setattr(export, "MAX_VALUES", 2)
    monkeypatch.setattr(run_table, "CELLS_IN_A_BATCH", 30)
    for run, loss in enumerate([3, math.nan, 1, 2, 9]):
        config = {"opt": {"lr": run}} | ({"late": "x"} if run == 1 else {})
        Writer(user.store, f"r{run}", name="train.py", config=config).record([1], {"loss": [loss]}).end()
    with console_client() as client:
        ids(client)
        client.patch("/api/v1/runs/r2", json={"note": "größer\nzwei", "add_tags": ["b", "a"]})
        query = {"search": "lr<4", "sort": "metric.loss", "format": form}
        rows = rows_of(form, client.get("/api/v1/exports/runs", params=query).content)
        nothing = client.get("/api/v1/exports/runs", params={**query, "search": "absent"})
    assert [(row["run_id"], int(row["config.opt.lr"]), str(float(row["metrics.loss"]))) for row in rows] == [
        *[("r2", 2, "1.0"), ("r3", 3, "2.0"), ("r0", 0, "3.0"), ("r1", 1, "nan")]
    ]
    expected = {"run_name": "train.py", "label": "lr=2", "tags": "a,b", "note": "größer\nzwei"}
    assert {key: rows[0][key] for key in expected} == expected and rows[3]["config.late"] == "x"
    assert nothing.is_success and rows_of(form, nothing.content) == []
    (by_command,) = rows_of("csv", user.mldiag("export", "--runs", "r2").stdout.encode())
    assert (by_command["tags"], by_command["note"]) == ("a,b", "größer\nzwei")


@pytest.mark.parametrize("form", FORMS)
def test_points_come_with_their_runs_config_from_the_command_and_the_console(user, form, monkeypatch):
    monkeypatch.setattr(tables, "CELLS_IN_A_BATCH", 1)
    Writer(user.store, "a", config={"opt": {"lr": 1}}).record([0, 1], {"loss": [4, 3]}).end()
    Writer(user.store, "b.2", config={"opt": {"lr": 0.5}, "net": "vit"}).record([0], {"loss": [2]}).end()
    user.mldiag("export", "a", "b.2", "--config", "-o", f"points.{form}")
    data = (user.folder / f"points.{form}").read_bytes()
    assert [
        (row["run_id"], float(row["value"]), float(row["config.opt.lr"]), row["config.net"] or None)
        for row in rows_of(form, data)
    ] == [("a", 4, 1, None), ("a", 3, 1, None), ("b.2", 2, 0.5, "vit")]
    with console_client() as client:
        assert client.get(f"/api/v1/exports/points?run=a&run=b~2E2&format={form}").content == data


def test_text_stays_text_in_a_spreadsheet(user):
    changed = ["=1+1", " @x", "-2", "1.10", "007", "1234e56789", "1,000", "5%", "3-4", "2027-01-02", "1:30"]
    changed += ["TRUE", "SEPT2"]
    plain = ["resnet50", "1.2.3", "10.0.0.1", "é", "20270102-183312-70cc0a", "decoder1"]
    config = {f"k{place:02}": text for place, text in enumerate(changed + plain)}
    Writer(user.store, "a", config=config | {"mixed": -1, "number": -0.5, "x,\n=A1": 1}).end()
    Writer(user.store, "b", config={"mixed": "auto"}).end()
    user.mldiag("export", "--runs", "a", "b", "--spreadsheet", "-o", "runs.csv")
    with console_client() as client:
        ids(client)
        downloaded = client.get("/api/v1/exports/runs?spreadsheet=1&sort=name").content
    for data in (downloaded, (user.folder / "runs.csv").read_bytes()):
        assert data.startswith(codecs.BOM_UTF8)
        row = rows_of("csv", data.removeprefix(codecs.BOM_UTF8))[0]
        assert [row[f"config.{key}"] for key in config] == [*(f"'{text}" for text in changed), *plain]
        assert [row[f"config.{key}"] for key in ("mixed", "number", "x,\n=A1")] == ["-1", "-0.5", "1"]
    (for_a_program,) = rows_of("csv", user.mldiag("export", "--runs", "a").stdout.encode())
    assert [for_a_program[f"config.{key}"] for key in config] == [
        "'=1+1",
        "' @x",
        "'-2",
        *changed[3:],
        *plain,
    ]


def test_exports_check_rights_and_limits_before_they_send_anything(user):
    for pipeline in ("open", "secret"):
        Writer(user.store, pipeline, task=task(pipeline), config={pipeline: 1}).record([0], {"x": [1]}).end()
    with console_client(Member("ann", reads=["open"])) as client:
        ids(client)
        table = client.get("/api/v1/exports/runs").text
        assert "config.open" in table and "secret" not in table
        asked = [["open"], ["open", "secret"], ["open", "absent"], list(range(export.MAX_EXPORTED_RUNS + 1))]
        answers = [client.get("/api/v1/exports/points", params={"run": runs}) for runs in asked]
    assert [answer.status_code for answer in answers] == [200, 403, 404, 400]
