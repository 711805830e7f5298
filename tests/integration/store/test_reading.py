"""Runs, attempts and hosts as they are read back, whole or damaged."""

import json

import pytest

import mldiag
from mldiag.store.backends.files import Files
from mldiag.store.catalog import locate_run
from mldiag.store.formats.chunk import StoredChunk
from tests.support.event_records import read_events
from tests.support.stored import Writer


def train(user, first, last, value, *flags, **options):
    loop = f"for step in mldiag.steps(range({first}, {last + 1})): metrics.record('loss', {value})"
    return user.run(user.script(loop, f"print('value', {value})"), *flags, **options)


def test_a_later_attempt_replaces_a_series_from_its_first_step_and_both_are_kept(user):
    train(user, 0, 150, 1, "--run-id", "r", "--attempt", "z")
    train(user, 100, 120, 2, "--run-id", "r", "--attempt", "a")
    (run,) = user.runs()
    assert [(attempt.number, attempt.id) for attempt in run.attempts] == [(1, "z"), (2, "a")]
    assert (run.series("loss").steps, run.series("loss").values) == (list(range(121)), [1] * 100 + [2] * 21)
    assert run.series("step_time").steps == list(range(121))
    assert run.series("loss", attempt=1).values == run.series("loss", attempt="z").values == [1] * 151
    assert [user.mldiag("logs", "r", *flags).stdout for flags in ([], ["--attempt", "1"])] == [
        "value 2\n",
        "value 1\n",
    ]


def test_hosts_share_an_attempt_and_one_failure_fails_it(user):
    shared = ("--run-id", "r", "--attempt", "a", "--host")
    user.run(
        user.script("metrics.record('loss', 9); sys.exit(5)"), *shared, "b", env={"RANK": "1"}, check=False
    )
    train(user, 0, 1, 1, *shared, "a")
    run = user.latest()
    assert (run.state, run.exit_code, len(run.attempts)) == ("failed", 5, 1)
    assert [(host.name, host.state) for host in run.hosts] == [("a", "succeeded"), ("b", "failed")]
    assert [run.series("loss", **choice).values for choice in ({}, {"host": "b"})] == [[1, 1], [9]]
    assert user.mldiag("logs", "r").stdout == "[a] value 1\n"


def test_a_run_is_found_by_id_prefix_name_or_latest(user):
    for run_id, name in (("abc1", "same"), ("abc2", "same"), ("xyz", "other")):
        user.run(["true"], "--run-id", run_id, "--name", name)
    store = mldiag.open_store(user.store if "://" in str(user.store) else f"file://{user.store}")
    assert [store.run(text).id for text in ("abc1", "xy", "same", "latest")] == ["abc1", "xyz", "abc2", "xyz"]
    for text, says in (("abc", "starts 2 run ids"), ("nope", "has no run")):
        with pytest.raises(mldiag.NotFoundError, match=says):
            store.run(text)


def test_a_damaged_chunk_is_left_out_and_reported(user):
    script = user.script("""
        for step in range(2):
            metrics.record("loss", step, step=step)
            while not (runs := mldiag.open_store().runs()) or runs[0].step != step:
                time.sleep(0.05)
    """)
    user.run(script, env={"MLDIAG_SHIP_INTERVAL": "0.2"})
    files = Files(str(user.store))
    paths = [f"runs/{path}" for path in files.walk("runs") if path.endswith(".chunk")]
    path = [path for path in paths if "loss" in str(list(StoredChunk(files.read(path)).names()))][-1]
    data = files.read(path)
    for damaged in (data[:-3], data[:40] + bytes([data[40] ^ 1]) + data[41:], b""):
        files.write(path, damaged)
        done = user.mldiag("metrics", "latest", "loss", "--json")
        assert [point["step"] for point in json.loads(done.stdout)] == [0]
        assert f"{user.store}/{path} is left out" in done.stderr


def test_one_unreadable_run_hides_no_other(user):
    for run_id in ("good", "bad"):
        user.run(["true"], "--run-id", run_id)
    files = Files(str(user.store))
    files.write("runs/stray.txt", b"")
    for text, says in (("{", "damaged"), ("[]", "damaged"), ('{"format": 3}', "Upgrade mldiag")):
        files.write(f"runs/bad/status/{files.names('runs/bad/status')[0]}", text.encode())
        listing = user.mldiag("runs", "--json")
        assert [run["id"] for run in json.loads(listing.stdout)] == ["good"]
        assert says in listing.stderr
        assert says in user.mldiag("show", "bad", check=False).stderr


def test_tensorboards_own_reader_gets_the_scalars(user):
    user.run(
        user.script("""
        for step in range(500):
            metrics.record({"loss": step / 4, "\u635f\u5931/x": 1e300}, step=step)
    """)
    )
    run = user.latest()
    files, folder = Files(run.tensorboard_dir), run.attempts[0].id
    for path in files.walk(folder):
        files.download(f"{folder}/{path}", user.folder / "copy" / path)
    events = read_events(user.folder / "copy")
    assert [(point.step, point.value) for point in events.Scalars("loss")] == [(n, n / 4) for n in range(500)]
    assert events.Scalars("\u635f\u5931/x")[0].value == float("inf")


def test_a_run_stored_elsewhere_is_found_only_where_settings_allow(user):
    away = f"{user.store}-team/store"
    user.run(["true"], "--run-id", "r", "--store", away)
    assert user.runs() == []
    assert len(Files(str(user.store)).walk("pointers")) == 1
    runs, refusal = locate_run(str(user.store), [f"{user.store}-team"], "r")
    assert ([run.store for run in runs], refusal) == ([str(away)], None)
    runs, refusal = locate_run(str(user.store), [f"{user.store}-tea"], "r")
    assert (runs, "allowed_stores" in refusal) == ([], True)


def test_hosts_that_claim_one_rank_do_not_double_its_series(user):
    for value, host in enumerate("ab"):
        train(user, 0, 1, value, "--run-id", "r", "--attempt", "1", "--host", host)
    assert [user.latest().series("loss", host=host).values for host in (None, "b")] == [[0, 0], [1, 1]]


def test_files_are_whole_or_missing_and_listings_are_never_stale(user):
    files, large = Files(str(user.store)), user.folder / "large"
    assert (files.names("a"), files.walk("a")) == ([], [])
    for missing in (lambda: files.read("a/none"), lambda: files.download("a/none", user.folder / "none")):
        with pytest.raises(FileNotFoundError):
            missing()
    large.write_bytes(bytes(range(256)) * 50_000)
    files.upload(large, "a/b/large")
    files.write("ab", b"")
    assert (files.names("a"), files.walk("a")) == (["b"], ["b/large"])
    for text in (b"first", b"2nd"):  # as another host would, past any cache of this process
        write = f"Files({str(user.store)!r}).write('a/c', {text!r})"
        user.call(user.script(f"from mldiag.store.backends.files import Files; {write}"))
        assert (files.names("a"), files.read("a/c")) == (["b", "c"], text)
    files.download("a/b/large", user.folder / "copy")
    assert (user.folder / "copy").read_bytes() == large.read_bytes()


@pytest.mark.parametrize("repeated", [None, 1023, 1024, 1025])
def test_arrays_hold_the_points_of_the_series_in_the_same_order(user, repeated):
    steps = [*range(repeated or 0), *range(max(0, (repeated or 0) - 2), 3000)]
    Writer(user.store, "r", attempt="a", started_at=1e9).record(steps, {"loss": range(len(steps))}).end()
    Writer(user.store, "r", attempt="b").record([2501, 2500], {"loss": [-1, -2]}).end()
    run = user.latest()
    series, arrays = run.series("loss"), run.arrays("loss")
    assert series.steps == sorted(step for step in steps if step < 2502) and series.values[-2:] == [-2, -1]
    assert [column.tolist() for column in arrays] == [series.steps, series.times, series.values]


def test_step_time_is_read_as_arrays_too(user):
    train(user, 0, 20, 1)
    run = user.latest()
    assert run.arrays("step_time").values.tolist() == run.series("step_time").values != []
