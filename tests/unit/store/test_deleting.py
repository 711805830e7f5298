"""Deleting and restoring runs, and their removal by ``mldiag gc``."""

import dataclasses
import time

import pytest

import mldiag
from mldiag.settings import load_settings
from mldiag.store.backends.files import Files
from mldiag.store.deleting import DeletingEditor
from mldiag.store.formats.layout import RunLayout
from mldiag.store.formats.records import encode
from mldiag.store.lineage import Lineage
from mldiag.store.maintenance.deletion import Deleter
from mldiag.store.maintenance.retention import Retention, collect
from mldiag.store.pipeline_runs import pipeline_run_around
from mldiag.viewers import subjects
from mldiag.viewers.located import locate
from mldiag.viewers.mirrored_scalars import ChildWriters
from tests.support.in_process_cli import user as user
from tests.support.stored import Writer, task

DAY = 86400


@pytest.fixture
def days_later(monkeypatch):
    now = time.time
    return lambda days: monkeypatch.setattr(time, "time", lambda: now() + days * DAY)


def listed(**filters):
    return sorted(run.id for run in mldiag.open_store().runs(**filters))


def family(store):
    parent = Writer(store, "parent", children=["a", "b"]).record([0], {"loss": [1.0]})
    for child in ("a", "b"):
        Writer(store, child, parent="parent").end()
    return parent


def test_a_deleted_run_leaves_every_list_and_comes_back(user):
    for age, night in ((90, "first"), (60, "second"), (30, "third")):
        Writer(user.store, night, task=task("p", pipeline_run=night), started_at=time.time() - age).end()
    Writer(user.store, "other", task=task("p", "other", "second"), started_at=time.time() - 99).end()
    store, home = mldiag.open_store(), str(user.store)
    name = store.run("first").name

    def seen():
        first, other = store.run("first"), store.run("other")
        return (
            store.run("latest").id,
            store.run(name).id,
            len(Lineage.of(first, home, []).runs(9)),
            user.json("baseline", "show", "third")["last_good"],
            len(pipeline_run_around(other, home, [])),
            len(user.json("runs")),
        )

    before = seen()
    assert before == ("third", "third", 3, "second", 2, 4)
    store.delete("second", "third")
    assert seen() == ("first", "first", 1, "first", 1, 2)
    assert listed(deleted=True) == ["second", "third"]
    with pytest.raises(mldiag.SettingError, match="Restore it before you pin it"):
        Lineage.of(store.run("second"), home, []).pin(store.run("second"))
    store.restore("sec", name)
    assert seen() == before


def test_running_runs_their_children_and_baselines_are_refused_and_the_rest_are_deleted(user):
    family(user.store)
    for run_id in ("pinned", "plain"):
        Writer(user.store, run_id).end()
    Writer(user.store, "lost", heartbeat_at=time.time() - DAY)
    user.mldiag("baseline", "pin", "pinned")
    with pytest.raises(mldiag.MLDiagError) as raised:
        mldiag.open_store().delete("parent", "a", "pinned", "plain", "lost")
    reasons = ["It is still running", "Its parent is still running", "pinned baseline"]
    assert all(why in line for why, line in zip(reasons, str(raised.value).splitlines(), strict=True))
    assert listed(deleted=True) == ["lost", "plain"]


def test_a_parent_takes_its_children_and_brings_back_only_those(user):
    family(user.store).end()
    store = mldiag.open_store()
    store.delete("a")
    assert store.run("parent").children == ["b"]
    store.delete("parent", "b")
    assert listed() == []
    with pytest.raises(mldiag.MLDiagError, match="Its parent is deleted"):
        store.restore("b")
    store.restore("parent")
    assert (listed(), store.run("parent").children) == (["b", "parent"], ["b"])
    store.delete("parent")
    store.restore("a", "b", "parent")
    assert (listed(), store.run("parent").children) == (["a", "b", "parent"], ["a", "b"])


def test_gc_removes_a_run_a_week_after_its_deletion_and_leaves_nothing(user, days_later):
    family(user.store).end()
    user.mldiag("edit", "a", "--tag", "t")
    user.mldiag("delete", "parent", "--yes")
    days_later(6.9)
    assert user.json("gc", "--older-than", "30d", "--max-size", "1GB")["deleted"] == []
    days_later(7.1)
    size = sum(path.stat().st_size for path in (user.store / "runs").rglob("*") if path.is_file())
    expected = [{"id": "parent", "name": "parent", "size": size, "reason": "deleted"}]
    assert user.json("gc", "--dry-run")["deleted"] == expected
    assert listed(deleted=True) == ["a", "b", "parent"]
    report = user.json("gc")
    assert (report["deleted"], report["size_before"], report["size_after"]) == (expected, size, 0)
    assert list((user.store / "runs").iterdir()) == []


def test_gc_removes_a_deleted_child_and_keeps_its_parents_points(user, days_later):
    family(user.store).end()
    user.mldiag("delete", "a", "--yes")
    days_later(8)
    report = user.json("gc")
    assert [each["id"] for each in report["deleted"]] == ["a"]
    assert report["size_after"] == user.json("gc")["size_before"] < report["size_before"]
    parent = mldiag.open_store().run("parent")
    assert (parent.children, parent.series("loss").values, listed(deleted=True)) == (["b"], [1.0], [])


def test_room_that_a_deleted_run_frees_spares_an_older_run(user, days_later):
    Writer(user.store, "older", started_at=time.time() - DAY).end()
    Writer(user.store, "deleted").end()
    user.mldiag("delete", "deleted", "--yes")
    days_later(8)
    size = user.json("gc", "--dry-run")["size_before"]
    report = collect(str(user.store), str(user.store), Retention(max_size=size - 1), False)
    assert ([each.id for each in report.deleted], listed()) == (["deleted"], ["older"])


@pytest.mark.parametrize("retried_in", ["first", "second"])
def test_a_task_that_runs_again_is_neither_hidden_nor_collected(user, days_later, retried_in):
    first, of = user.folder / "first", task("p")
    editor = DeletingEditor(str(user.store), [str(user.folder)], "ann")
    Writer(first, task=of, home=user.store).end("failed", 1)
    assert editor.delete([editor.find(of.run_id)]).changed
    behind = time.time() - 600
    Writer(user.folder / retried_in, task=of, home=user.store, attempt="a2", started_at=behind).end()
    assert {run.deleted_at for run in editor.find(of.run_id)} == {None}
    days_later(8)
    assert collect(str(first), str(user.store), Retention(), False).deleted == []
    assert editor.delete([editor.find(of.run_id)]).changed
    days_later(16)
    assert len(collect(str(first), str(user.store), Retention(), False).deleted) == 1


def test_tensorboard_on_a_parent_leaves_out_a_deleted_child(user):
    parent = Writer(user.store, "parent", children=["a", "b"]).end()
    for child in ("a", "b"):
        status = dataclasses.replace(parent.status, run_id=child, parent="parent", children=[])
        Files(str(user.store)).write(RunLayout(child).status(status.writer), encode(status))
    mldiag.open_store().delete("a")
    handed_over = subjects.unpack(subjects.pack(locate(load_settings(), "parent")))
    assert [child.run_id for child in ChildWriters().of(handed_over.attempts[0])] == ["b"]


def test_the_limits_of_gc_leave_a_deleted_run_its_week_and_take_no_other_for_its_room(user):
    Writer(user.store, "deleted", started_at=time.time() - 60 * DAY).end()
    Writer(user.store, "live").end()
    user.mldiag("delete", "deleted", "--yes")
    size = user.json("gc")["size_before"]
    for limits in (Retention(older_than=30 * DAY), Retention(max_size=size - 1)):
        report = collect(str(user.store), str(user.store), limits, False)
        assert report.deleted == []
        assert [(each.id, each.reason) for each in report.spared] == [("deleted", "restorable")]
    user.mldiag("restore", "deleted")
    assert listed() == ["deleted", "live"]


def test_gc_keeps_the_children_of_a_parent_that_can_still_be_restored(user, days_later):
    family(user.store).end()
    store = mldiag.open_store()
    store.delete("a")
    days_later(6)
    store.delete("parent")
    days_later(8)
    assert user.json("gc")["deleted"] == []


def test_a_restore_just_before_gc_begins_to_remove_the_run_keeps_all_of_it(user, days_later, monkeypatch):
    family(user.store).end()
    store, announce = mldiag.open_store(), Deleter.announce
    store.delete("parent")
    days_later(8)
    monkeypatch.setattr(Deleter, "announce", lambda *given: (store.restore("parent"), announce(*given)))
    assert user.json("gc")["deleted"] == []
    assert listed() == ["a", "b", "parent"]
    assert not list(user.store.rglob("deleting"))


def test_a_run_that_gc_has_half_removed_is_not_restored(user, days_later, monkeypatch):
    family(user.store).end()
    store, delete_child = mldiag.open_store(), Deleter.delete_child
    store.delete("parent")
    days_later(8)

    def killed_after_one(deleter, key):
        delete_child(deleter, key)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Deleter, "delete_child", killed_after_one)
        collect(str(user.store), str(user.store), Retention(), False)
    with pytest.raises(mldiag.MLDiagError, match="has begun to remove it"):
        store.restore("parent")
    assert len(store.set_deleted(["parent", "b"], False).refused) == 2
    user.mldiag("gc")
    assert list((user.store / "runs").iterdir()) == []


def test_a_restore_that_gc_overtakes_does_not_report_success(user, days_later, monkeypatch):
    Writer(user.store, "run").end()
    store, write = mldiag.open_store(), DeletingEditor._write
    store.delete("run")
    days_later(8)
    monkeypatch.setattr(DeletingEditor, "_write", lambda *given: (user.mldiag("gc"), write(*given)))
    with pytest.raises(mldiag.MLDiagError, match="has begun to remove it"):
        store.restore("run")


def test_deleting_many_children_does_not_read_their_parent_for_each(user, monkeypatch):
    ids = [f"child{number}" for number in range(20)]
    parent = Writer(user.store, "parent", children=ids).end()
    for child in ids:
        Writer(user.store, child, parent="parent").end()
    store, paths, read = mldiag.open_store(), [], Files.read
    monkeypatch.setattr(Files, "read", lambda files, path: paths.append(path) or read(files, path))
    store.delete(*ids)
    store.restore(*ids)
    assert paths.count(RunLayout("parent").status(parent.status.writer)) <= 4


def test_a_restored_parent_does_not_list_children_that_gc_has_removed(user, days_later):
    family(user.store).end()
    store = mldiag.open_store()
    store.delete("parent")
    Writer(user.store, "parent", attempt="a2").end()
    days_later(8)
    assert sorted(each["id"] for each in user.json("gc")["deleted"]) == ["a", "b"]
    store.restore("parent")
    assert store.run("parent").children == []
