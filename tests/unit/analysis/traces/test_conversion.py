"""Converted traces, as XProf's own reader and tools see them."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from xprof.profile_data import ProfileData

from mldiag.analysis.traces import chrome_trace, xplane_writer
from mldiag.analysis.traces.conversion import convert
from mldiag.analysis.traces.errors import TraceError
from tests.support.chrome_traces import annotation, converted, launched, rows, span, step, xprof_tool


def lines(xplane, plane="/host:CPU"):
    (found,) = [each for each in ProfileData.from_file(str(xplane)).planes if each.name == plane]
    return {
        line.name: [(event.name, round(event.start_ns), round(event.duration_ns)) for event in line.events]
        for line in found.lines
    }


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.tuples(st.text(max_size=12), st.integers(0, 10**9), st.integers(0, 10**7), st.integers(1, 2))
    ),
    st.integers(7, 900),
)
def test_every_event_keeps_its_name_and_its_nanoseconds(tmp_path, monkeypatch, events, block):
    monkeypatch.setattr(chrome_trace, "_BLOCK_BYTES", block)
    monkeypatch.setattr(xplane_writer, "_BYTES_IN_MEMORY", block)
    monkeypatch.setattr(xplane_writer, "_EVENTS_PER_BLOCK", 2)
    late = 7_800_000_000_000_000  # Kineto's clock restarts every three months
    spans = [annotation(f"<{name}", (late + at) / 1000, dur / 1000, tid=tid) for name, at, dur, tid in events]
    found = lines(converted(tmp_path, json.dumps({"traceEvents": spans}, ensure_ascii=False).encode()))

    origin = min((at for _, at, _, _ in events), default=0)
    expected = {}
    for name, at, duration, tid in events:
        expected.setdefault(f"thread {tid}", []).append((f"<{name}", at - origin, duration))
    assert {k: sorted(v) for k, v in found.items()} == {k: sorted(v) for k, v in expected.items()}
    for line in found.values():
        assert line == sorted(line, key=lambda event: (event[1], -event[2]))


def test_what_kineto_writes_badly_costs_no_other_event(tmp_path):
    def event(name, ts, rest=b'"dur": 1.500'):
        return b'{"ph": "X", "cat": "user_annotation", "name": "%b", "pid": 7, "tid": -3, "ts": %b, %b}' % (
            name,
            ts,
            rest,
        )

    events = [
        b'{"ph": "M", "name": "thread_name", "ts": 9e9, "pid": 7, "tid": -3, "args": {"name": "main"}}',
        event(b"first", b"9000000001.001"),
        event(b'say "hi" {"a": 1}', b"9000000003"),
        event(b"tab\there \xff\xfe", b"9000000005"),
        event(b"C:\\users", b"9000000007"),
        event(b"\\ud800", b"9000000009"),
        event(b"bad arguments", b"9000000011", b'"dur": 2, "args": {"occupancy": inf, "x": }'),
        event(b"backwards", b"9000000014", b'"dur": -5'),
        event(b"wrong clock", b"0.000"),
        event(b"no time", b"null"),
        b'{"ph": "X", "cat": "Trace", "name": "Profiler", "pid": "Spans", "tid": "P", "ts": 9e9, "dur": 9}',
        b'{"ph": "i", "s": "g", "name": "Record Window End", "pid": "", "tid": "", "ts": 9000000020}',
        event(b"last", b"9000000016"),
        event(b"cut short", b"9000000018", b'"dur": 12')[:-2],
    ]
    assert lines(converted(tmp_path, b'{"note": "\xff", "traceEvents": [' + b",\n".join(events))) == {
        "main": [
            ("first", 0, 1500),
            ('say "hi" {"a": 1}', 1999, 1500),
            ("tab\there \ufffd\ufffd", 3999, 1500),
            ("C:\\users", 5999, 1500),
            ("?", 7999, 1500),
            ("bad arguments", 9999, 2000),
            ("backwards", 12999, 0),
            ("last", 14999, 1500),
        ]
    }


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", b""),
        ("a.json", b'{"schemaVersion": 1'),
        ("a.gz", b"{}"),
        ("a.gz", b"\x1f\x8b\x08\0\0\0\0\0\0\3K"),
    ],
)
def test_what_is_no_trace_is_refused_and_leaves_nothing(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(TraceError):
        convert(tmp_path / name, tmp_path / "out/a.xplane.pb", "host")
    assert list(tmp_path.glob("out/*")) == []


def test_xprofs_tools_read_a_gpu_trace(tmp_path):
    events = []
    for number, at in enumerate((1000, 11_000), 5):
        launch = {"grid": [8, 2, 1], "block": [128, 1, 1], "registers per thread": 40, "shared memory": 64}
        events += [
            step(number, at, 10_000),
            *launched(
                "aten::copy_",
                at + 100,
                "Memcpy HtoD (Pinned -> Device)",
                at + 200,
                500,
                "gpu_memcpy",
                bytes=64,
            ),
            *launched("aten::mm", at + 300, "sgemm", at + 1000, 4000, **launch),
            # The backward pass is launched from a thread of its own.
            *launched("aten::mul", at + 500, "multiply", at + 5000, 1000, tid=2),
            *launched(
                "record_param_comms", at + 700, "ncclDevKernel_AllReduce(args)", at + 6000, 2000, stream=9
            ),
            span(f"ProfilerStep#{number}", at + 199.999, 7800.002, "gpu_user_annotation", tid=7, pid=0),
        ]
    devices = [{"id": 0, "name": "NVIDIA A100", "totalGlobalMem": 2**35, "computeMajor": 8, "numSms": 108}]
    xplane = converted(tmp_path, events, deviceProperties=devices)

    assert set(lines(xplane, "/device:GPU:0")) == {"Stream #7", "Stream #9"}
    (facts,) = [
        table["p"]
        for table in xprof_tool(xplane, "overview_page")
        if "steptime_ms_average" in table.get("p", ())
    ]
    assert float(facts["steptime_ms_average"]) == 7.8  # from a step's first work on the GPU to its last
    assert float(facts["device_compute_time_ms_avg"]) == 5
    assert float(facts["device_collectives_time_ms_avg"]) == 2
    assert float(facts["infeed_time_ms_avg"]) == 0.5
    kernel = rows(xprof_tool(xplane, "kernel_stats"))[0]
    assert (kernel["kernel_name"], kernel["op_name"], kernel["occurrences"]) == ("sgemm", "aten.mm", 2)
    assert (kernel["grid_dim"], kernel["block_dim"], kernel["registers_per_thread"]) == (
        "8,2,1",
        "128,1,1",
        40,
    )
