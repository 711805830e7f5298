"""Names, notes and tags as records in the store."""

import itertools
import json
import shutil
import time

import pytest

import mldiag
from mldiag.store.backends.files import Files
from mldiag.store.catalog import locate_run
from mldiag.store.editing import RunEditor
from mldiag.store.lineage import Lineage
from mldiag.store.maintenance.retention import Retention, collect
from tests.support.in_process_cli import user as user
from tests.support.stored import Writer, console_client, task
from tests.support.user import wait_for


def editor(store, by="ann"):
    return RunEditor(str(store), [], by)


def edit_files(store):
    return sorted(store.rglob("*.edit"))


def test_two_people_who_edit_at_once_lose_nothing(user):
    Writer(user.store, "r", tags=["nightly"]).end()
    store = mldiag.open_store()
    store.edit("r", note="old", add_tags="shared,gone")
    ann, bob = editor(user.store), editor(user.store, "bob")
    anns, bobs = ann.find("r"), bob.find("r")
    ann.edit(anns, name="best", note="from Ann", add_tags="a", remove_tags="gone")
    bob.edit(bobs, note="from Bob", add_tags="b", remove_tags="nightly")
    run = store.run("r")
    assert (run.name, run.tags, run.note) == ("best", ["a", "b", "shared"], "from Ann\n\nfrom Bob")
    assert [fact.by for fact in run.source.edits.of("note")] == ["ann", "bob"]
    assert store.edit("r", note="agreed", add_tags="nightly").note == "agreed"
    assert store.run("r").tags == ["a", "b", "nightly", "shared"]


def test_a_clock_that_is_behind_does_not_undo_a_later_edit(user, monkeypatch):
    Writer(user.store, "r").end()
    store, now = mldiag.open_store(), time.time()
    store.edit("r", name="first", note="first", add_tags="first")
    store.delete("r")
    monkeypatch.setattr(time, "time", lambda: now - 3600)
    store.restore("r")
    run = store.edit("r", name="second", note="second", remove_tags="first")
    assert (run.name, run.note, run.tags, run.deleted_at) == ("second", "second", [], None)


def test_many_edits_cost_one_read_and_no_listing(user, monkeypatch):
    Writer(user.store, "r").end()
    store, asked = mldiag.open_store(), []
    for number in range(12):
        store.edit("r", note=str(number))
    for method in ("names", "read"):
        original = getattr(Files, method)
        monkeypatch.setattr(Files, method, lambda f, path, call=original: asked.append(path) or call(f, path))
    assert store.run("r").note == "11"
    assert len(asked) == 3, asked  # the listing, the status and the newest edit


def test_edits_survive_a_retry_and_compaction_and_reach_another_consoles_index(user):
    writer = Writer(user.store, "r", started_at=time.time() - 60)
    for step in range(3):
        writer.record([step], {"loss": [1.0]})
    writer.end("failed", 1)

    def row():
        (found,) = client.get("/api/v1/runs").json()["runs"]
        return found["name"], found["tags"]

    with console_client(store=user.store) as client:
        assert row() == ("r", [])
        mldiag.open_store().edit("r", name="kept", add_tags="t")
        assert len(list(user.store.glob("pointers/*/*/*"))) == 2
        wait_for(lambda: row() == ("kept", ["t"]))
    Writer(user.store, "r", attempt="a2").end()
    assert collect(str(user.store), str(user.store), Retention(), False).runs_compacted == 1
    assert (user.json("show", "kept")["id"], user.json("show", "r")["tags"]) == ("r", ["t"])


def test_the_stores_of_one_run_agree(user, monkeypatch):
    first, second = user.folder / "other/first", user.folder / "other/second"
    monkeypatch.setenv("MLDIAG_ALLOWED_STORES", str(user.folder / "other"))
    Writer(first, "r", home=user.store, started_at=time.time() - 60, tags=["job"]).end("failed", 1)
    user.mldiag("edit", "r", "--store", first, "--name", "kept", "--tag", "a")
    assert len(list(user.store.glob("pointers/*/*/*"))) == 2
    Writer(second, "r", home=user.store, attempt="a2").end()
    parts, _ = locate_run(str(user.store), [str(user.folder / "other")], "r")
    assert [(run.name, run.tags) for run in parts] == [("kept", ["a", "job"])] * 2
    user.mldiag("edit", "r", "--store", second, "--untag", "job")
    assert [user.json("show", "kept", "--store", each)["tags"] for each in (first, second)] == [["a"]] * 2


@pytest.mark.parametrize("of", [task("vision"), None], ids=["task", "command"])
def test_a_renamed_run_stays_in_its_history_and_stays_the_baseline(user, of):
    for age, run_id in ((60, "old"), (0, "new")):
        own = of and task("vision", pipeline_run=run_id)
        Writer(user.store, run_id, task=own, name="train", started_at=time.time() - age).end()
    user.mldiag("baseline", "pin", "old")
    user.mldiag("edit", "old", "--name", "golden")
    user.mldiag("edit", "new", "--name", "candidate")
    assert user.json("baseline", "show", "candidate") == {"pinned": "old", "last_good": "old"}
    history = Lineage.of(mldiag.open_store().run("golden"), str(user.store), []).runs(5)
    assert [run.name for run in history] == ["candidate", "golden"]
    assert user.json("show", "train")["id"] == "new"
    assert user.json("edit", "golden", "--name", "")["name"] == "train"


def test_secrets_are_masked_before_they_are_stored(user, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", secret := "plainlookingvalue4711")
    Writer(user.store, "r").end()
    run = mldiag.open_store().edit("r", name=secret, note="password=hunter2hunter2", add_tags=[secret])
    assert (run.name, run.note, run.tags) == ("***", "password=***", ["***"])
    assert not any(word in user.stored_bytes() for word in (secret.encode(), b"hunter2"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "x" * 201}, "200 characters"),
        ({"name": "latest"}, "the newest run"),
        ({"name": "a\nb"}, "the character '\\n'"),
        ({"note": "x" * 10_001}, "10,000 characters"),
        ({"note": "\x1b[2J"}, "the character '\\x1b'"),
        ({"add_tags": ["\udcff"]}, "cannot hold"),
        ({"add_tags": {"a": 1}}, "list of texts"),
        ({"add_tags": [f"t{n}" for n in range(50)]}, "can have 50 tags"),
    ],
)
def test_limits(user, change, message):
    Writer(user.store, "r", tags=["job"]).end()
    with pytest.raises(mldiag.MLDiagError) as raised:
        mldiag.open_store().edit("r", **change)
    assert message in str(raised.value) and not edit_files(user.store)


def test_a_run_that_has_reached_the_limit_of_edits_can_still_be_deleted(user, monkeypatch):
    monkeypatch.setattr("mldiag.store.editing.MOST_EDITS", 1)
    Writer(user.store, "r").end()
    user.mldiag("edit", "r", "--note", "one")
    assert "the limit" in user.mldiag("edit", "r", "--note", "two", check=False).stderr
    user.mldiag("delete", "r", "--yes")


@pytest.mark.parametrize("damage", ["{", {"format": 99}, {"facts": [1]}, {"facts": None}, {"based_on": 3}])
def test_a_damaged_edit_is_reported_and_skipped(user, damage):
    Writer(user.store, "r").end()
    user.mldiag("edit", "r", "--note", "good")
    user.mldiag("edit", "r", "--note", "lost")
    path = edit_files(user.store)[-1]
    path.write_text(damage if damage == "{" else json.dumps(json.loads(path.read_text()) | damage))
    for command in (["show", "r"], ["runs"]):
        shown = user.mldiag(*command)
        assert "good" in shown.stdout and f"{path} is left out" in shown.stderr
    assert user.json("edit", "r", "--tag", "t")["note"] == "good"


def test_the_result_does_not_depend_on_which_copies_are_joined_first(user):
    Writer(user.store, "r").end()
    mldiag.open_store().edit("r", add_tags="a,b")
    copies = [shutil.copytree(user.store, user.folder / name) for name in "xyz"]
    mldiag.open_store(copies[0]).edit("r", remove_tags="a")
    mldiag.open_store(copies[1]).edit("r", remove_tags="b")
    mldiag.open_store(copies[2]).edit("r", remove_tags="b")
    mldiag.open_store(copies[2]).edit("r", add_tags="b,c")
    edits = [mldiag.open_store(copy).run("r").source.edits for copy in copies]
    assert {tuple(a.merged(b).merged(c).tags([])) for a, b, c in itertools.permutations(edits)} == {
        ("b", "c")
    }
