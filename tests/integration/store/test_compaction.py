"""Compaction of the files that a real job has stored."""

from mldiag.store.maintenance.retention import Retention, collect
from tests.support.event_records import read_events


def gc(store, dry_run=False, **retention):
    return collect(str(store), str(store), Retention(**retention), dry_run)


def test_a_real_runs_event_files_are_joined_and_stock_tensorboard_reads_each_point_once(user):
    job = "for step in range(40):\n    metrics.record('loss', step, step=step)\n    time.sleep(0.05)"
    user.run(user.script(job), "--run-id", "r", "--attempt", "a", env={"MLDIAG_SHIP_INTERVAL": "0.2"})
    folder = user.store / "runs/r/tensorboard/a"
    (piece, *others) = sorted(folder.glob("events.*"))
    if not others:  # the agent writes one a minute
        piece.with_suffix(".00000099").write_bytes(piece.read_bytes()[:40])
    gc(user.store)
    assert [path.suffix for path in folder.glob("events.*")] == [".joined"]
    assert [each.step for each in read_events(folder).Scalars("loss")] == list(range(40))
    assert user.latest().series("loss").values == list(range(40))
