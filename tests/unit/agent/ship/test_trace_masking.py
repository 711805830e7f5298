"""Secrets are masked in profiler traces."""

import gzip
import json

from mldiag.agent.ship.trace_masking import mask_traces
from mldiag.model.secrets import Masker


def test_traces_lose_their_secrets_and_stay_valid(tmp_path):
    trace = {"hub_token": "by-its-key", "host": "h", "traceEvents": [{"name": "get MadeUpValue"}]}
    (tmp_path / "a.pt.trace.json").write_text(json.dumps(trace))
    (tmp_path / "a.trace.json.gz").write_bytes(gzip.compress(json.dumps(trace).encode()))
    (tmp_path / "a.xplane.pb").write_bytes(b"\x0a\x0bMadeUpValue\x10\x01")
    masker = Masker()
    masker.add(["MadeUpValue"])
    mask_traces(tmp_path, masker)
    masked = {"hub_token": "*" * 10, "host": "h", "traceEvents": [{"name": "get " + "*" * 11}]}
    assert json.loads((tmp_path / "a.pt.trace.json").read_text()) == masked
    assert json.loads(gzip.decompress((tmp_path / "a.trace.json.gz").read_bytes())) == masked
    assert (tmp_path / "a.xplane.pb").read_bytes() == b"\x0a\x0b***********\x10\x01"
