import math
import time

import pytest

import mldiag
from mldiag.agent.collect.job_log import JobLog
from mldiag.logs.entries import KINDS
from mldiag.model.secrets import Masker
from mldiag.store.formats.chunk import Chunk, LogEntry, encode_chunk
from mldiag.store.formats.layout import RunLayout
from mldiag.store.formats.records import Event
from mldiag.store.read.chunks import ChunkCache
from tests.support.console import Bucket
from tests.support.store_readers import explore, paged
from tests.support.stored import Writer

T0 = float(int(time.time()) - 600)


def texts(store, **fields):
    return [entry.text for entry in explore(store, **fields).entries()]


@pytest.fixture
def two_hosts(tmp_path):
    a = Writer(tmp_path, "r", host="a", started_at=T0, events=[Event("started", T0, "started on a")])
    a.print("hello\n", after=0.25).record([1, 2, 3], {"loss": [0.5, math.nan, 0.25], "eval/acc": [1, 2, 3]})
    a.print("WARNING: Careful\n", after=2.5).print("bye\n", after=9, stream="stderr")
    a.status.events.append(Event("ended", T0 + 10, "failed"))
    a.end("failed", 1)
    b = Writer(tmp_path, "r", host="b", ranks=[1, 2], started_at=T0 + 0.125)
    b.print("[rank2]: ERROR: careless\nshared\n", after=1.5).record([7], {"loss": [9]}, rank=1)
    b.record([8], {"system/cpu": [50]}, "system", None).end()
    return tmp_path


def test_output_metrics_and_events_are_one_log_in_the_order_of_time(two_hosts):
    entries = list(explore(two_hosts, kind=KINDS).entries())
    assert [(e.host, e.kind, e.step, e.rank, e.severity, e.text) for e in entries] == [
        ("a", "event", None, None, "info", "started on a"),
        ("a", "output", None, 0, "info", "hello"),
        ("a", "metric", 1, 0, "info", "loss=0.5"),
        ("a", "metric", 1, 0, "info", "eval/acc=1.0"),
        ("b", "output", None, 2, "error", "[rank2]: ERROR: careless"),
        ("b", "output", None, None, "info", "shared"),
        ("a", "metric", 2, 0, "warning", "loss=nan"),
        ("a", "metric", 2, 0, "info", "eval/acc=2.0"),
        ("a", "output", 2, 0, "warning", "WARNING: Careful"),
        ("a", "metric", 3, 0, "info", "loss=0.25"),
        ("a", "metric", 3, 0, "info", "eval/acc=3.0"),
        ("b", "metric", 7, 1, "info", "loss=9.0"),
        ("b", "metric", 8, None, "info", "system/cpu=50.0"),
        ("a", "output", 3, 0, "info", "bye"),
        ("a", "event", 3, None, "error", "failed"),
    ]
    assert (entries[2].name, entries[2].value, entries[2].time) == ("loss", 0.5, T0 + 1)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"text": "CARE"}, ["[rank2]: ERROR: careless", "WARNING: Careful"]),
        ({"text": ".*"}, []),
        ({"kind": KINDS, "text": "s=0.2"}, ["loss=0.25"]),
        ({"kind": KINDS, "text": "nan"}, ["loss=nan"]),
        ({"name": "loss", "min_step": 3}, ["loss=0.25", "loss=9.0"]),
        ({"name": "eval", "max_step": 1}, ["eval/acc=1.0"]),
        ({"name": "los"}, []),
        ({"name": "ended"}, ["failed"]),
        ({"min_step": 2, "max_step": 2}, ["WARNING: Careful"]),
        ({"host": "b"}, ["[rank2]: ERROR: careless", "shared"]),
        ({"kind": KINDS, "rank": 1}, ["shared", "loss=9.0", "system/cpu=50.0"]),
        ({"kind": KINDS, "severity": "error"}, ["[rank2]: ERROR: careless", "failed"]),
        ({"kind": KINDS, "severity": "warning", "host": "a"}, ["loss=nan", "WARNING: Careful", "failed"]),
        (
            {"kind": KINDS, "since": T0 + 2.5, "until": T0 + 3},
            ["WARNING: Careful", "loss=0.25", "eval/acc=3.0"],
        ),
    ],
)
def test_each_field_filters(two_hosts, fields, expected):
    assert texts(two_hosts, **fields) == expected


@pytest.mark.parametrize("limit", [1, 2, 7])
def test_pages_join_up_in_both_directions_and_around_any_entry(two_hosts, limit):
    explorer = explore(two_hosts, kind=KINDS)
    whole = explorer.page()
    expected = [entry.text for entry in whole.entries]
    assert paged(explorer, "start", False, limit=limit)[0] == expected
    assert paged(explorer, "end", True, limit=limit)[0] == expected
    for place, key in enumerate(whole.ids):
        assert paged(explorer, key, True, limit=limit)[0] == expected[:place]
        assert paged(explorer, key, False, limit=limit)[0] == expected[place:]


def test_a_search_that_is_out_of_time_gives_a_cursor_that_goes_on(tmp_path):
    for host, hits in (("a", (3, 70)), ("b", (40,))):
        writer = Writer(tmp_path, "r", host=host, started_at=T0)
        for n in range(80):
            writer.print(f"{'hit' if n in hits else 'miss'} {n}\n", after=n)
    explorer = explore(tmp_path, text="hit")
    assert explorer.page(seconds=0).more
    for cursor, backward in (("start", False), ("end", True)):
        assert paged(explorer, cursor, backward, seconds=0)[0] == ["hit 3", "hit 40", "hit 70"]
    around = explore(tmp_path).page(explorer.page().ids[1], limit=3)
    assert [(e.host, e.text) for e in around.entries if e.host == "a"][:1] in (
        [("a", "miss 40")],
        [("a", "miss 41")],
    )


def test_a_huge_chunk_of_metrics_is_searched_across_pages(tmp_path):
    Writer(tmp_path, "r").record(range(25_000), {"n": range(25_000)}).end()
    explorer = explore(tmp_path, kind=("metric",), text="9999.")
    for cursor, backward in (("start", False), ("end", True)):
        assert paged(explorer, cursor, backward, seconds=0)[0] == ["n=9999.0", "n=19999.0"]


def test_following_gives_each_line_once_though_hosts_are_late(tmp_path):
    cache, a = ChunkCache(), Writer(tmp_path, "r", host="a", started_at=T0).print("a 10\n", after=10)
    b = Writer(tmp_path, "r", host="b", started_at=T0)
    cursor = explore(tmp_path, cache).page("end", backward=True).after

    b.print("b 5\n", after=5)
    a.print("a 11\n", after=11)
    Writer(tmp_path, "r", host="c", started_at=T0 - 1).print("c 1\n", after=2)
    found, cursor = paged(explore(tmp_path, cache), cursor, False)
    assert found == ["c 1", "b 5", "a 11"]
    assert paged(explore(tmp_path, cache), cursor, False) == ([], cursor)

    # Before its status says so, and read by another process.
    late = encode_chunk(Chunk(log=[LogEntry(T0 + 6, "stdout", "b 6\n")]))
    (tmp_path / RunLayout.of("r").chunk(b.status.writer, 1)).write_bytes(late)
    assert paged(explore(tmp_path), cursor, False)[0] == ["b 6"]


def test_following_events_survives_the_loss_of_the_middle_of_their_list(tmp_path):
    writer = Writer(tmp_path, "r", events=[Event("signal", T0 + n, str(n)) for n in range(4)])
    cursor = explore(tmp_path, kind=("event",)).page().after
    writer.status.events[2:3] = []
    writer.status.events.append(Event("warning", T0, "reported late"))
    assert paged(explore(writer.save() and tmp_path, kind=("event",)), cursor, False)[0] == ["reported late"]


def test_following_goes_on_past_the_limit_and_says_what_it_missed(tmp_path, monkeypatch):
    monkeypatch.setattr("mldiag.agent.collect.job_log.TAIL_BYTES", 100)
    writer, job_log, cache = Writer(tmp_path, "r"), JobLog(Masker(), 30, lambda: None), ChunkCache()

    def job_prints(numbers):
        for n in numbers:
            job_log.add("stdout", f"line {n:04}\n".encode())
            head, tail = job_log.take(lambda: None)
            if tail:
                path = tmp_path / RunLayout.of("r").log_tail(writer.status.writer)
                path.parent.mkdir(exist_ok=True)
                path.write_bytes(encode_chunk(Chunk(log=tail)))
            writer.add(Chunk(log=head))
        return [f"line {n:04}" for n in numbers]

    cursor = "start"
    for numbers in (range(2), range(2, 6), range(6, 15), range(15, 25)):
        expected = job_prints(numbers)
        found, cursor = paged(explore(tmp_path, cache), cursor, False, limit=3)
        assert found == expected
    expected = job_prints(range(25, 40))
    found, cursor = paged(explore(tmp_path, cache), cursor, False, limit=3)
    assert found == ["[mldiag: 50 bytes of output are not stored]", *expected[5:]]

    writer.end()
    stored = [line.text for line in mldiag.open_store(tmp_path).run("r").logs()]
    assert stored[3] == "[mldiag: 270 bytes of output are not stored]"
    assert texts(tmp_path) == paged(explore(tmp_path, cache), "end", True, limit=1)[0] == stored


def test_the_end_is_read_without_the_rest_and_no_chunk_twice(tmp_path):
    writer = Writer(tmp_path, "r")
    for n in range(100):
        writer.print(f"line {n}\n", after=n)
    writer.end()
    bucket, cache = Bucket(tmp_path), ChunkCache()
    assert explore(bucket.uri, cache).page("end", True, 2).entries[-1].text == "line 99"
    assert len(bucket.read(".chunk")) < 20
    for text, count in (("l", 100), ("line 1", 11), ("line 17", 1)):
        assert len(explore(bucket.uri, cache, text=text).page().entries) == count
    assert len(bucket.read(".chunk")) == len(set(bucket.read(".chunk"))) == 101  # and the tail
    assert not [path for verb, path in bucket.requests if verb == "ls" and "chunks" in path]


def test_a_page_of_long_lines_is_bounded(tmp_path):
    Writer(tmp_path, "r").print(f"{'x' * 30_000}\n" * 100).end()
    page = explore(tmp_path).page()
    assert (len(page.entries), page.more) == (34, True)


def test_a_damaged_or_missing_chunk_is_left_out_and_reported(tmp_path):
    Writer(tmp_path, "r").print("0\n").print("1\n").print("2\n").print("3\n").end()
    chunks = sorted(tmp_path.rglob("*.chunk"))
    chunks[1].write_bytes(chunks[1].read_bytes()[:-1])
    chunks[2].unlink()
    explorer = explore(tmp_path)
    assert [entry.text for entry in explorer.entries()] == ["0", "3"]
    assert [problem.split(" is left out. ")[1] for problem in explorer.problems] == [
        "Its checksum is wrong: it is cut off or damaged.",
        "It is missing.",
    ]
