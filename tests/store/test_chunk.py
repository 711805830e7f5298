import struct
from array import array

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mldiag import StoreError
from mldiag.store.chunk import Chunk, LogEntry, StoredChunk, Table, encode_chunk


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
        StoredChunk(whole[:4] + struct.pack("<H", 2) + whole[6:])
