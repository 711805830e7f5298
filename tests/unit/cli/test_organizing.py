"""``mldiag edit``, ``delete`` and ``restore``, and what ``runs`` and ``show`` print of them."""

import os
import pty

import pytest

from tests.support.in_process_cli import user as user
from tests.support.stored import Writer
from tests.support.user import MLDIAG


def ids(user, *flags):
    return sorted(run["id"] for run in user.json("runs", *flags))


def test_a_run_is_named_annotated_and_found_by_its_tags(user):
    for run_id in ("one", "two"):
        Writer(user.store, run_id, tags=["nightly"]).end()
    assert "Say what to change" in user.mldiag("edit", "one", check=False).stderr
    edited = user.json("edit", "one", "--name", "[b]est", "--note", "first\nsecond", "--tag", "a, b")
    assert (edited["name"], edited["note"], edited["tags"]) == (
        "[b]est",
        "first\nsecond",
        ["a", "b", "nightly"],
    )
    assert edited.items() <= user.json("show", "[b]est").items()
    shown = "recorded as one\ntags        a, b, nightly\nnote        first\n            second\n"
    assert shown in user.mldiag("show", "one").stdout
    assert "a, b, nightly  first second" in user.mldiag("runs").stdout
    assert ids(user, "--tag", "nightly") == ["one", "two"]
    assert ids(user, "--tag", "nightly", "--tag", "a", "--limit", "1") == ["one"]
    user.mldiag("edit", "one", "--untag", "nightly")
    assert ids(user, "--tag", "nightly") == ["two"]
    assert "no runs with those tags" in user.mldiag("runs", "--tag", "none").stderr


def test_runs_of_one_name_are_listed_with_their_labels(user):
    for run, rate in (("a", 0.1), ("b", 0.01)):
        Writer(user.store, run, name="train.py", config={"optimizer": {"lr": rate}, "depth": 4}).end()
    rows = [line.split()[:4] for line in user.mldiag("runs").stdout.splitlines()]
    assert rows[0] == ["id", "name", "label", "state"]
    assert sorted(row[:3] for row in rows[1:]) == [["a", "train.py", "lr=0.1"], ["b", "train.py", "lr=0.01"]]


def test_delete_and_restore(user):
    Writer(user.store, "done", name="train").end()
    Writer(user.store, "busy")
    refused = user.mldiag("delete", "done", check=False)
    assert (refused.returncode, "Add --yes" in refused.stderr) == (2, True)
    assert user.mldiag("delete", "done", "unknown", "--yes", check=False).returncode == 1
    assert ids(user) == ["busy", "done"]
    partly = user.mldiag("delete", "train", "busy", "--yes", check=False)
    assert partly.returncode == 1 and "deleted done train" in partly.stdout
    assert "run busy (busy) is not deleted. It is still running." in partly.stderr
    assert (ids(user), ids(user, "--deleted")) == (["busy"], ["done"])
    assert "`mldiag restore done` brings it back until" in user.mldiag("show", "done").stdout
    assert "is deleted. `mldiag restore done`" in user.mldiag("show", "train", check=False).stderr
    assert "already deleted" in user.mldiag("delete", "done", "--yes").stderr
    assert user.json("restore", "train") == {"changed": ["done"], "refused": []}
    assert "is not deleted" in user.mldiag("restore", "done").stderr


@pytest.mark.parametrize(("answer", "left"), [(b"y\n", []), (b"\n", ["r"])])
def test_delete_asks_on_a_terminal(user, answer, left):
    Writer(user.store, "r", name="train").end()
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    asked = user.call([MLDIAG, "delete", "r"], stdin=theirs, check=False)
    for each in (ours, theirs):
        os.close(each)
    assert "r train\nDelete this run?" in asked.stderr
    assert ids(user) == left
