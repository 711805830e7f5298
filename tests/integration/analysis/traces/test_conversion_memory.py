"""Conversion of a trace that is larger than the memory allowed for it."""

import json
import tracemalloc

from mldiag.analysis.traces import chrome_trace, xplane_writer
from mldiag.analysis.traces.conversion import convert
from tests.support.chrome_traces import span


def test_memory_does_not_grow_with_the_trace(tmp_path, monkeypatch):
    monkeypatch.setattr(xplane_writer, "_BYTES_IN_MEMORY", 1_000_000)
    monkeypatch.setattr(chrome_trace, "_BLOCK_BYTES", 20_000)

    def peak(count):
        frame = "<built-in method item of Tensor object at {:#x}>"
        events = [span(frame.format(at), at, 1, "python_function") for at in range(count, 0, -1)]
        (tmp_path / "a.json").write_text(json.dumps({"traceEvents": events}))
        tracemalloc.start()
        try:
            convert(tmp_path / "a.json", tmp_path / "a.xplane.pb", "host")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(40_000) < 1.5 * peak(8_000)
