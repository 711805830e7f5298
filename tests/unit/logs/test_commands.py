"""``mldiag logs`` and ``mldiag log-metrics``, and the same through the API."""

import csv
import io

import pytest

from mldiag.console.api.log_schemas import LogPage
from tests.support.in_process_cli import user as user
from tests.support.stored import Writer, console_client

BEGAN = 1_780_000_000


@pytest.fixture
def stored(user):
    first, second = (Writer(user.store, "r", host=host, started_at=BEGAN) for host in ("h0", "h1"))
    first.record([1, 5], {"loss": [2, 1], "eval/accuracy": [0.25, 0.5]})
    first.print("step 1 lr=0.1\n", after=1.5).print("step 5 lr=0.01\n", after=5.5).end(after=9)
    second.print("ERROR the disk is full\n", after=7).end(after=9)


@pytest.mark.parametrize(
    ("flags", "query", "expected"),
    [
        ("--text LR=0.0", "text=LR%3D0.0", ["step 5 lr=0.01"]),
        ("--severity warning", "severity=warning", ["ERROR the disk is full"]),
        ("--host h1 --kind all", "host=h1&kind=output&kind=metric", ["ERROR the disk is full"]),
        ("--name eval", "name=eval", ["eval/accuracy=0.25", "eval/accuracy=0.5"]),
        ("--name loss --steps 2-", "name=loss&min_step=2", ["loss=1.0"]),
        (
            "--since 2026-05-28T20:26:45Z --until 1780000006",
            f"since={BEGAN + 5}&until={BEGAN + 6}",
            ["step 5 lr=0.01"],
        ),
    ],
)
def test_flags_and_parameters_filter_alike(user, stored, flags, query, expected):
    assert [entry["text"] for entry in user.json("logs", "r", *flags.split())] == expected
    with console_client() as client:
        page = LogPage.model_validate_json(client.get(f"/api/v1/runs/r/logs?{query}").text)
    assert [entry.text for entry in page.entries] == expected


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--steps 9-1", "Swap its ends"),
        ("--steps soon", "100-200"),
        ("--since yesterday", "2026-06-01T12:00"),
        ("--kind lines", "output, metric, event"),
        ("--severity bad", "warning, error"),
    ],
)
def test_a_wrong_flag_names_the_fix(user, stored, flags, cause):
    failed = user.mldiag("logs", "r", *flags.split(), check=False)
    assert failed.returncode == 2 and cause in failed.stderr


def test_a_saved_filter_reads_and_exports_like_any_metric(user, stored):
    assert "It has 2 points" in user.mldiag("log-metrics", "add", "r", "lr", "--number-after", "lr=").stderr
    user.mldiag("log-metrics", "add", "r", "errors", "--severity", "error")
    assert [each["name"] for each in user.json("log-metrics", "list", "r")] == ["log/errors", "log/lr"]
    assert {"loss", "log/errors", "log/lr"} <= set(user.json("metrics", "r"))
    assert [(p["step"], p["value"]) for p in user.json("metrics", "r", "log/lr")] == [(1, 0.1), (5, 0.01)]
    rows = csv.DictReader(io.StringIO(user.mldiag("export", "r").stdout))
    exported = [(row["metric"], float(row["value"])) for row in rows if row["metric"].startswith("log/")]
    assert exported == [("log/errors", 1), ("log/lr", 0.1), ("log/lr", 0.01)]

    user.mldiag("log-metrics", "delete", "r", "lr")
    assert "log/lr" not in user.json("metrics", "r")
