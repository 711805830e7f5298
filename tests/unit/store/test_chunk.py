import json
import struct
import zlib
from array import array

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mldiag import StoreError
from mldiag.store.formats.chunk import Chunk, LogEntry, StoredChunk, Table, encode_chunk


@st.composite
def tables(draw):
    count = draw(st.integers(1, 20))

    def column(typecode, values):
        return array(typecode, draw(st.lists(values, min_size=count, max_size=count)))

    names = draw(st.lists(st.text(), min_size=1, max_size=3, unique=True))
    steps, times = column("q", st.integers(-(2**63), 2**63 - 1)), column("d", st.floats(0, 2e9))
    return Table(
        "user",
        draw(st.none() | st.integers(0, 9)),
        steps,
        times,
        {n: column("d", st.floats()) for n in names},
    )


entries = st.builds(LogEntry, st.floats(0, 2e9), st.just("stdout"), st.text())
chunks = st.builds(Chunk, st.lists(tables(), max_size=3), st.lists(entries, max_size=3))


def bits(table):
    return table.rank, table.steps, table.times, {name: c.tobytes() for name, c in table.columns.items()}


@given(chunks)
def test_a_chunk_comes_back_bit_for_bit(chunk):
    stored = StoredChunk(encode_chunk(chunk))
    assert list(map(bits, stored.tables())) == list(map(bits, chunk.tables))
    assert stored.log() == chunk.log


@given(chunks, st.data())
def test_any_cut_or_changed_byte_is_noticed(chunk, data):
    whole = encode_chunk(chunk)
    at = data.draw(st.integers(0, len(whole) - 1))
    changed = whole[:at] + bytes([whole[at] ^ data.draw(st.integers(1, 255))]) + whole[at + 1 :]
    for damaged in (whole[:at], changed):
        with pytest.raises(StoreError):
            StoredChunk(damaged)


def test_a_newer_chunk_asks_for_an_upgrade():
    whole = encode_chunk(Chunk())
    with pytest.raises(StoreError, match="Upgrade mldiag"):
        StoredChunk(whole[:4] + struct.pack("<H", 3) + whole[6:])


def forged(log=(), **header):
    """A malformed chunk with a correct checksum, as a faulty writer would make."""
    blocks = [*[zlib.compress(bytes(8))] * 3, zlib.compress(json.dumps(log).encode())]
    fields = {"tables": [["user", 0, 1, ["a"]]], "sizes": list(map(len, blocks)), "cursor": {}, **header}
    packed = zlib.compress(json.dumps(fields).encode())
    checked = struct.pack("<I", len(packed)) + packed + b"".join(blocks)
    return struct.pack("<4sHI", b"MLDC", 1, zlib.crc32(checked)) + checked


@pytest.mark.parametrize(
    "header", [{"sizes": [1]}, {"tables": None}, {"tables": [["user", 0, 2**70, ["a"]]]}, {"cursor": 1}]
)
def test_a_header_that_makes_no_sense_is_damage(header):
    with pytest.raises(StoreError, match="header is damaged"):
        StoredChunk(forged(**header))


def test_a_column_or_a_log_that_makes_no_sense_is_left_out():
    assert len(list(StoredChunk(forged()).tables())) == 1
    assert list(StoredChunk(forged(tables=[["user", 0, 2, ["a"]]])).tables()) == []
    assert StoredChunk(forged([[[], "stdout", "x"]])).log() == []
    assert StoredChunk(forged([[1, "stdout", 0]])).log() == [(1, "stdout", "0")]
