"""The segments that the probe writes."""

import pytest

from mldiag.probe.recording.spool import ROWS_FOLDER, SpoolWriter


def test_rows_that_fill_several_segments_all_come_back_in_order(record_run):
    run = record_run("for step in range(3000): metrics.record({'a': step, 'b': 0.5}, step=step)").run
    assert run.series("a").values == run.series("b").steps == list(range(3000))


def test_a_note_larger_than_a_segment_gets_a_larger_one(tmp_path):
    (tmp_path / ROWS_FOLDER).mkdir()
    SpoolWriter(str(tmp_path), int).note({"text": "x" * 3_000_000})
    assert sum(b"x" * 3_000_000 in path.read_bytes() for path in (tmp_path / ROWS_FOLDER).iterdir()) == 1


def test_a_new_rank_begins_a_new_segment(record_notes, monkeypatch):
    code = "metrics.record('a', 1); join_group(); mldiag.probe.current.recorder.context.writer.update_rank()"
    notes = record_notes(code, "metrics.record('a', 2)", join_group=lambda: monkeypatch.setenv("RANK", "3"))
    ranks = [note["rank"] for note in notes if note["kind"] == "segment"]
    assert (ranks[0], ranks[-1]) == (0, 3)


@pytest.mark.parametrize(("is_gone", "warnings"), [(True, 0), (False, 1)])
def test_a_spool_that_cannot_be_written_costs_one_warning_unless_its_run_is_over(
    tmp_path, capfd, is_gone, warnings
):
    if not is_gone:
        (tmp_path / ROWS_FOLDER).touch()
    writer = SpoolWriter(str(tmp_path), int)
    for _ in range(3):
        writer.note({"kind": "lost"})
    assert capfd.readouterr().err.count("metrics are dropped") == warnings
