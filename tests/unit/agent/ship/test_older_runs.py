"""Runs that were stored without full masking are masked when they are read."""

import json
import struct
import zlib

from mldiag.store.formats import chunk, records


def test_what_an_older_version_stored_in_clear_is_masked_as_it_is_read():
    entries = [chunk.LogEntry(1.0, "stdout", text) for text in ("secrets:\n", "  db: MadeUp1\nlr: 1\n")]
    data = chunk.encode_chunk(chunk.Chunk(log=entries))
    older = data[:4] + struct.pack("<HI", 1, zlib.crc32(data[10:])) + data[10:]
    assert [entry.text for entry in chunk.StoredChunk(older).log()] == ["secrets:\n", "  db: ***\nlr: 1\n"]
    environment = {"command": ["wandb", "login", "MadeUp2"], "packages": {"secretstorage": "3.3"}}
    fields = {"format": 1, "config": {"pwd": "MadeUp3"}, "environment": environment}
    info = records.decode(records.Info, json.dumps(fields).encode())
    assert info.config == {"pwd": "***"}
    assert info.environment == {**environment, "command": ["wandb", "login", "***"]}
