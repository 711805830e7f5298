"""Compaction and retention, with a reader beside them and a kill at each step."""

import itertools
import shutil
import time

import pytest

import mldiag
from mldiag.agent.ship.outbox import Outbox
from mldiag.agent.ship.shipper import Shipper
from mldiag.agent.spool import Spool
from mldiag.model.errors import StoreError
from mldiag.settings import load_settings
from mldiag.store.backends.files import Files
from mldiag.store.formats import layout
from mldiag.store.maintenance.deletion import Deleter
from mldiag.store.maintenance.retention import Retention, collect
from tests.support.console import Bucket
from tests.support.in_process_cli import user as user
from tests.support.listing import ids
from tests.support.stored import Writer, console_client, task
from tests.support.timelines import nightly

DAY = 86400


def many_chunks(store, run_id="r", chunks=300, **fields):
    writer = Writer(store, run_id, **fields)
    for step in range(chunks):
        writer.record([step], {"loss": [step]}) if step % 3 else writer.print(f"line {step}\n", step)
    return writer


def content(run):
    return run.series("loss").values, [line.text for line in run.logs()], run.problems


def files_in(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def gc(store, dry_run=False, **retention):
    return collect(str(store), str(store), Retention(**retention), dry_run)


def test_a_finished_run_is_packed_and_reads_the_same_with_few_requests(user):
    many_chunks(user.store).end()
    many_chunks(user.store, "running", 5)
    whole, before = content(mldiag.open_store().run("r")), files_in(user.store)
    assert user.json("gc", "--dry-run")["files_saved"] == 297 and files_in(user.store) == before
    assert [user.json("gc")["files_saved"] for _ in range(2)] == [297, 0]
    assert [len(list(user.store.glob(f"runs/{name}/chunks/*/*"))) for name in ("r", "running")] == [3, 5]
    bucket = Bucket(user.store)
    assert (
        mldiag.open_store(bucket.uri).run("r").series("loss").values == whole[0] and len(bucket.requests) < 10
    )
    assert content(mldiag.open_store().run("r")) == whole
    with console_client() as client:
        assert client.get("/api/v1/runs/r/series?name=loss").json()["series"][0]["values"] == whole[0]
        assert client.get("/api/v1/runs/r/logs/text").text.count("line ") == len(whole[1])


def test_a_reader_goes_on_while_its_chunks_are_packed(user):
    many_chunks(user.store).end()
    run = mldiag.open_store().run("r")
    lines = run.logs()
    first = [line.text for line in itertools.islice(lines, 10)]
    gc(user.store)
    assert first + [line.text for line in lines] == [f"line {step}" for step in range(0, 300, 3)]
    assert run.problems == []


def test_sync_finds_the_packed_chunks_that_a_full_disk_kept_from_the_outbox(user):
    writer = many_chunks(user.store, chunks=5).end()
    assert gc(user.store).files_saved == 4
    spool = Spool(user.folder / writer.status.writer, lock=-1)
    outbox = Outbox(spool.outbox)
    Shipper(load_settings({}), spool, outbox, "r").adopt_stored_chunks()
    assert outbox.count == 5


def test_damage_in_a_pack_costs_the_chunks_that_it_hits_and_is_reported(user):
    many_chunks(user.store, chunks=6).end()
    gc(user.store)
    (pack,) = user.store.rglob("*.pack")
    for data, left in ((pack.read_bytes()[:-1], [1, 2, 4]), (b"junk", None)):
        pack.write_bytes(data)
        run = mldiag.open_store().run("r")
        assert (run.series("loss").values if run.metric_names() else None) == left
        assert len(run.problems) == (1 if left else 6)


class KilledError(BaseException):
    pass


def test_a_kill_at_any_write_or_deletion_leaves_each_run_whole_or_gone_and_the_next_gc_finishes(
    user, monkeypatch
):
    old = time.time() - 9 * DAY
    many_chunks(user.store, None, 4, task=task("vision"), started_at=old).end()
    writer = many_chunks(user.store, "new", 6).end()
    for number in range(3):
        name = layout.event_file(writer.status.writer, writer.status.started_at, number)
        Files(str(user.store)).write(f"runs/new/tensorboard/a1/{name}", b"%d" % number)
    wholes = {run.id: content(run) for run in user.runs()}
    shutil.copytree(user.store, finished := user.folder / "finished")
    gc(finished, older_than=DAY)
    assert all("new" in str(path) or writer.status.writer in str(path) for path in files_in(finished))
    for moment in itertools.count():
        store, calls = shutil.copytree(user.store, user.folder / f"killed-{moment}"), itertools.count()

        def dying(real, moment=moment, calls=calls):
            def call(*arguments):
                if next(calls) == moment:
                    raise KilledError
                return real(*arguments)

            return call

        with monkeypatch.context() as patch:
            for name in ("write", "upload", "remove"):
                patch.setattr(Files, name, dying(getattr(Files, name)))
            try:
                gc(store, older_than=DAY)
                break
            except KilledError:
                pass
        left = {run.id: content(run) for run in mldiag.open_store(store).runs()}
        assert left in (wholes, {"new": wholes["new"]}), moment
        gc(store, older_than=DAY)
        assert files_in(store) == files_in(finished), moment
    assert moment > 20


def test_retention_by_age_and_size_spares_running_runs_and_pinned_baselines(user):
    pinned, old, older = (nightly(user.store, night) for night in (1, 3, 2))
    Writer(user.store, "running", started_at=1e9)
    recent = [
        Writer(user.store, f"recent-{n}", started_at=time.time() - 100 + n).end().run_id for n in range(3)
    ]
    user.mldiag("baseline", "pin", pinned)
    with console_client() as client:
        assert len(ids(client)) == 7
    before = files_in(user.store)
    planned = user.json("gc", "--older-than", "30d", "--dry-run")
    assert files_in(user.store) == before
    done = user.json("gc", "--older-than", "30d")
    assert done == {**planned, "dry_run": False} and [each["id"] for each in done["deleted"]] == [older, old]
    assert [(each["id"], each["reason"]) for each in done["spared"]] == [(pinned, "pinned")]
    assert not any(old in str(path) or old.encode() in data for path, data in files_in(user.store).items())
    assert [each.id for each in gc(user.store, max_size=done["size_after"] - 1).deleted] == recent[:1]
    assert "more than --max-size" in user.mldiag("gc", "--max-size", "1kB").stderr
    assert {run.id for run in user.runs()} == {pinned, "running"}


def test_the_home_store_forgets_a_run_that_is_deleted_elsewhere(user):
    nightly(user.folder / "elsewhere", 1, home=user.store)
    assert len(user.json("gc", "--store", user.folder / "elsewhere", "--older-than", "1d")["deleted"]) == 1
    assert files_in(user.store) == files_in(user.folder / "elsewhere") == {}


def test_a_run_of_a_later_version_is_named_and_never_touched(user):
    nightly(user.store, 1)
    (status,) = user.store.glob("runs/*/status/*")
    status.write_text(status.read_text().replace('"format": 2', '"format": 3'))
    before, done = files_in(user.store), user.mldiag("gc", "--older-than", "1d", check=False)
    assert done.returncode == 1 and files_in(user.store) == before
    for message in (
        done.stderr,
        user.mldiag("runs").stderr,
        user.mldiag("show", "latest", check=False).stderr,
    ):
        assert "It has format 3, and this mldiag reads up to 2. Upgrade mldiag." in message


def ten_runs(store):
    for number in range(10):
        many_chunks(store, f"run-{number}", 2, started_at=1e9 + number).end()
    gc(store)
    return int(0.55 * gc(store).size_before)


def test_no_newer_run_goes_in_place_of_one_whose_deletion_fails(user, monkeypatch):
    limit, remove = ten_runs(user.store), Files.remove

    def refusing(files, path):
        if "/info/" in path:
            raise StoreError("503")
        remove(files, path)

    monkeypatch.setattr(Files, "remove", refusing)
    assert gc(user.store, max_size=limit).problems == ["503"] * 5
    assert [run.id for run in user.runs()] == [f"run-{number}" for number in (9, 8, 7, 6, 5)]


def test_two_concurrent_collections_delete_no_more_than_one(user, monkeypatch):
    limit, delete = ten_runs(user.store), Deleter.delete

    def overtaken(*arguments):
        monkeypatch.setattr(Deleter, "delete", delete)
        gc(user.store, max_size=limit)

    monkeypatch.setattr(Deleter, "delete", overtaken)
    assert gc(user.store, max_size=limit).size_after <= limit and len(user.runs()) == 5


def test_deleting_in_a_copy_leaves_the_original_as_it_is(user):
    nightly(user.store, 1)
    before, copy = files_in(user.store), shutil.copytree(user.store, user.folder / "copy")
    assert len(user.json("gc", "--store", copy, "--older-than", "1d")["deleted"]) == 1
    assert (files_in(user.store), files_in(copy)) == (before, {})


def test_the_home_store_keeps_its_own_attempt_of_a_run_that_is_deleted_elsewhere(user):
    Writer(user.store, task=task("vision"), attempt="new").end()
    before, elsewhere = files_in(user.store), user.folder / "elsewhere"
    Writer(elsewhere, task=task("vision"), home=user.store, started_at=1e9).end()
    assert len(user.json("gc", "--store", elsewhere, "--older-than", "1d")["deleted"]) == 1
    assert files_in(user.store) == before


@pytest.mark.parametrize("is_retried", [False, True])
def test_a_deletion_that_is_killed_between_two_attempts_is_finished(user, monkeypatch, is_retried):
    many_chunks(user.store, "r", 2, attempt="a", started_at=1e9).end("failed", 1)
    last, remove = many_chunks(user.store, "r", 2, attempt="b", started_at=1e9 + 9).end(), Files.remove

    def dying(files, path):
        if path.endswith(f"status/{last.status.writer}.json"):
            raise KilledError
        remove(files, path)

    with monkeypatch.context() as patch, pytest.raises(KilledError):
        patch.setattr(Files, "remove", dying)
        gc(user.store, older_than=DAY)
    assert user.latest().state == "succeeded"
    retry = is_retried and many_chunks(user.store, "r", 2, attempt="c").status.writer
    gc(user.store)
    assert [content(run) for run in user.runs()] == [([1], ["line 0"], [])] * is_retried
    assert all(retry and retry in str(path) for path in files_in(user.store))


def test_size_spares_a_lost_run_that_may_still_be_delivered(user):
    for days in (1, 8):
        at = time.time() - days * DAY
        Writer(user.store, f"lost-{days}", started_at=at, heartbeat_at=at)
    done = gc(user.store, max_size=1)
    assert [(each.id, each.reason) for each in done.deleted + done.spared] == [
        ("lost-8", "size"),
        ("lost-1", "lost"),
    ]


def test_a_damaged_chunk_stays_loose_and_a_later_versions_pack_says_to_upgrade(user):
    many_chunks(user.store, chunks=6).end()
    next(user.store.rglob("*3.chunk")).write_bytes(b"junk")
    assert [gc(user.store).files_saved for _ in range(2)] == [4, 0]
    (pack,) = user.store.rglob("*.pack")
    pack.write_bytes(b"MLDP\3" + pack.read_bytes()[5:])
    run = user.latest()
    assert run.metric_names() == [] and "Upgrade mldiag" in run.problems[0]


@pytest.mark.parametrize("words", ["--older-than 30", "--max-size 30", "--older-than 2w"])
def test_a_number_without_a_known_unit_is_refused(user, words):
    done = user.mldiag("gc", *words.split(), check=False)
    assert done.returncode == 2 and "with its unit" in done.stderr
