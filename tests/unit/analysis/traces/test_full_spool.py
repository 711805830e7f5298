"""Storing a trace from a spool that is full."""

import gzip

from mldiag.agent.ship.trace_shipper import TraceShipper
from mldiag.model.captures import Capture
from mldiag.store.backends.files import Files
from mldiag.store.formats.layout import RunLayout
from mldiag.store.formats.records import Status


def test_a_spool_with_no_room_for_the_compressed_trace_does_not_cost_it(tmp_path):
    capture = Capture("s", 0, "scheduled", "done", 0.0)
    folder = tmp_path / "spool" / capture.traces
    (folder / "packed").mkdir(parents=True)  # so that the file cannot be written
    (folder / "torch.pt.trace.json").write_bytes(b"the trace")
    shipper = TraceShipper(tmp_path / "spool", Files(str(tmp_path / "store")), RunLayout.of("r"))
    shipper.close()
    shipper.ship_originals(Status("w", "r", "r", "a", "h", 0.0, 0.0, 30.0, captures=[capture]))
    (packed,) = (tmp_path / "store").rglob("h-rank0.trace.json.gz")
    assert gzip.decompress(packed.read_bytes()) == b"the trace"
