"""Summaries of traces whose every figure is known."""

import contextlib
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mldiag.analysis.traces.errors import TraceError
from mldiag.analysis.traces.summary import convert_and_summarize, summarize
from mldiag.analysis.traces.xplane_writer import XSpaceWriter
from mldiag.model.trace_summary import TraceSummary, describe_operations, describe_shares, describe_steps
from mldiag.probe.capture.phase_marks import PHASE_BEGINS, PHASE_ENDS
from mldiag.store.formats.records import encode
from mldiag.store.formats.trace_summaries import decode_summary
from tests.support.chrome_traces import LOADER, annotation, converted, launched, span, step, torch_summary

QUICK = settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture])


def xplane_summary(folder, planes):
    """``{plane: {line: [(name, start, duration, stats)]}}``, in microseconds."""
    with (folder / "scratch").open("w+b") as scratch, (folder / "a.xplane.pb").open("wb") as file:
        writer = XSpaceWriter(scratch)
        for plane_name, lines in planes.items():
            plane, types = writer.plane(0, plane_name), {}
            for line_name, events in lines.items():
                line = plane.line(line_name)
                for name, start, duration, stats in events:
                    types[name] = types.get(name) or plane.event_type(name)
                    encoded = b"".join(plane.stat(*stat) for stat in stats.items())
                    writer.add(line, start * 1000, duration * 1000, types[name], encoded)
        writer.write(file, "host", 0)
    return summarize(folder / "a.xplane.pb", "host", 0)


def mark(number, start, duration, name="train"):
    return name, start, duration, {"step_num": number, "_r": 1}


def xla(name, start, duration, **stats):
    return name, start, duration, {"hlo_op": name, "hlo_module": "jit_step", **stats}


def micro(seconds):
    return None if seconds is None else round(seconds * 1e6)


def times(summary):
    return micro(summary.input_time), micro(summary.compute_time), micro(summary.communication_time)


def table(summary):
    return {each.name: (micro(each.self_time), each.count) for each in summary.operations}


def test_nothing_counts_twice(tmp_path):
    summary = torch_summary(
        tmp_path,
        [
            span("aten::before_the_steps", 10, 50),
            step(1, 100, 400),
            annotation(LOADER, 100, 200),
            span("aten::stack", 250, 40),
            annotation("forward", 300, 150),
            span("aten::linear", 300, 100),
            span("aten::mm", 310, 80),
            span("aten::mm", 350, 100, tid=2),
            annotation("gloo:all_reduce", 420, 130, tid=3),
            span("aten::copy_", 500, 20, tid=3),
            step(2, 500, 600),
            span("train.py(3): main", 0, 2000, "python_function"),
        ],
    )
    assert (summary.steps, micro(summary.step_time), summary.device) == (2, 500, "cpu")
    assert times(summary) == (200, 150, 100)
    assert table(summary) == {
        "DataLoader": (200, 1),
        "aten::mm": (180, 2),
        "gloo:all_reduce": (130, 1),
        "aten::linear": (20, 1),
    }
    assert describe_shares(summary) == "input 20%, compute 15%, communication 10%, python 55%"
    assert describe_operations(summary, 2) == "DataLoader 20%, aten::mm 14%"
    assert decode_summary(encode(summary)) == summary


def test_an_operation_that_waits_for_its_collective_is_not_computing(tmp_path):
    events = [
        span("AllReduceBackward", 1, 100),
        span("c10d::allreduce_", 11, 5),
        annotation("gloo:all_reduce", 15, 80, tid=2),
    ]
    assert times(torch_summary(tmp_path, events)) == (None, 10, 90)


@QUICK
@given(st.lists(st.tuples(st.integers(1, 60), st.integers(0, 30), st.integers(1, 3)), max_size=12))
def test_the_figures_agree_with_a_count_of_moments(tmp_path, spans):
    """Even where a thread's events overlap without nesting."""
    summary = torch_summary(
        tmp_path, [span(f"op{n}", at, dur, tid=tid) for n, (at, dur, tid) in enumerate(spans)]
    )
    busy = {(moment, tid) for at, dur, tid in spans for moment in range(at, at + dur)}
    assert micro(summary.compute_time) == (len({moment for moment, _ in busy}) or None)
    assert sum(micro(each.self_time) for each in summary.operations) == len(busy)


def test_on_gpus_the_figures_are_the_devices(tmp_path):
    summary = torch_summary(
        tmp_path,
        [
            step(1, 1000, 300),
            annotation(LOADER, 1000, 100),
            *launched("aten::to", 1100, "Memcpy HtoD (Pinned -> Device)", 1110, 40, "gpu_memcpy"),
            *launched("aten::mm", 1120, "sgemm_128", 1150, 600),
            *launched("aten::mm", 1140, "sgemm_64", 1150, 400, gpu=1),
            *launched("record_param_comms", 1160, "ncclDevKernel_AllReduce(args)", 1700, 300, stream=9),
            annotation(LOADER, 1200, 100),  # while the devices are busy
        ],
    )
    assert (summary.device, micro(summary.step_time)) == ("gpu", 1000)
    assert times(summary) == (100, 600, 250)  # while any device computes, nothing else counts
    assert table(summary) == {
        "aten::mm": (1000, 2),
        "ncclDevKernel_AllReduce": (300, 1),
        "MemcpyHToD": (40, 1),
    }


def test_a_step_that_was_not_finished_is_left_out(tmp_path):
    events = [
        step(1, 10, 100),
        span("aten::mm", 20, 10),
        step(2, 110, 90, finished=False),
        span("aten::mm", 120, 70),
    ]
    summary = torch_summary(tmp_path, events)
    assert (summary.steps, micro(summary.step_time), table(summary)) == (1, 100, {"aten::mm": (10, 1)})


def test_without_operations_python_functions_are_listed(tmp_path):
    frames = [
        span("a.py(1): main", 0, 100, "python_function"),
        span("a.py(9): load", 10, 70, "python_function"),
    ]
    summary = torch_summary(tmp_path, frames)
    assert (describe_steps(summary), times(summary)) == ("no whole step in 0.1 ms", (None, None, None))
    assert table(summary) == {"a.py: load": (70, 1), "a.py: main": (30, 1)}
    idle = span("threading.py(5): wait", 0, 100, "python_function", tid=2)
    assert table(torch_summary(tmp_path, [*frames, idle, step(0, 0, 100)])) == table(summary)


def test_an_empty_trace_has_no_figures(tmp_path):
    summary = torch_summary(tmp_path, [])
    assert (summary.step_time, times(summary), summary.operations, describe_shares(summary)) == (
        None,
        (None,) * 3,
        [],
        "",
    )


def test_the_fifty_costliest_operations_are_kept(tmp_path):
    summary = torch_summary(tmp_path, [span(f"op{n}", 100 * n, n) for n in range(1, 81)])
    assert list(table(summary)) == [f"op{n}" for n in range(80, 30, -1)]
    assert summary.operations[0].share == pytest.approx(80 / 7980)
    assert micro(summary.operation_time) == sum(range(81))


@pytest.mark.parametrize("own_name", ["train", "my step"])
def test_steps_that_the_script_marks_too_count_once(tmp_path, own_name):
    marks = [mark(0, 0, 100), mark(70, 10, 20, own_name), mark(1, 100, 100), mark(71, 110, 20, own_name)]
    summary = xplane_summary(tmp_path, {"/host:CPU": {"python": marks}})
    assert (summary.steps, micro(summary.step_time)) == (2, 100)


def test_xla_work_that_outlasts_its_dispatch_belongs_to_the_steps(tmp_path):
    lines = {
        "helper": [("end: dot.1", 150, 0, {"_c": 1}), ("end: while.2", 400, 0, {"_c": 3})],
        "python": [mark(0, 0, 5, "own"), ("PjitFunction(step)", 1, 1, {}), mark(1, 5, 5, "own")],
        "worker": [
            xla("while.2", 9, 12, _p=3),
            xla("dot.1", 10, 10, _p=1),
            xla("dot.7.clone", 200, 100),
            xla("psum.3", 300, 100),
        ],
    }
    summary = xplane_summary(tmp_path, {"/host:CPU": lines})
    assert (micro(summary.step_time), times(summary)) == (200, (None, 241, 100))
    assert table(summary) == {"jit_step/dot": (240, 2), "jit_step/psum": (100, 1), "jit_step/while": (2, 1)}


def test_the_kernels_of_a_cuda_graph_are_told_apart(tmp_path):
    stats = {"correlation_id": 1, "hlo_op": "command_buffer_1", "hlo_module": "jit_step"}
    names = ["gemm_fusion_dot_3", "loop_add_fusion", "gemm_fusion_dot_4"]
    kernels = [(name, 10 * place, 10, stats) for place, name in enumerate(names)]
    summary = xplane_summary(tmp_path, {"/device:GPU:0": {"Stream #1": kernels}})
    assert table(summary) == {"jit_step/gemm_fusion_dot": (20, 2), "jit_step/loop_add_fusion": (10, 1)}


def test_xla_and_tensorflow_on_devices(tmp_path):
    kernels = [
        ("gemm", 0, 50, {"correlation_id": 1, "hlo_op": "custom-call.4", "hlo_module": "jit_step"}),
        ("relu", 50, 10, {"correlation_id": 2, "tf_op": "model/dense/Relu_1:Relu"}),
        ("ncclDevKernel_AllGather(x)", 60, 30, {"correlation_id": 3, "hlo_op": "all-gather-start.1"}),
    ]
    gpu = xplane_summary(
        tmp_path, {"/device:GPU:0": {"Stream #1": kernels, "XLA Modules": [("jit_step", 0, 90, {})]}}
    )
    assert times(gpu) == (None, 60, 30)
    assert list(table(gpu)) == ["jit_step/custom-call", "ncclDevKernel_AllGather", "Relu"]

    operations = [
        ("%fusion.3 = f32[8] fusion()", 0, 50, {}),
        ("all-reduce.1", 50, 20, {}),
        ("infeed.2", 70, 5, {}),
    ]
    tpu = xplane_summary(tmp_path, {"/device:TPU:0": {"XLA Ops": operations, "Steps": [("0", 0, 75, {})]}})
    assert (tpu.device, times(tpu), list(table(tpu))) == (
        "tpu",
        (5, 50, 20),
        ["fusion", "all-reduce", "infeed"],
    )


@settings(QUICK, max_examples=200)
@given(st.integers(0, 10_000), st.binary(max_size=12), st.booleans())
def test_damage_raises_nothing_but_a_trace_error(tmp_path, at, noise, cut):
    xplane = converted(tmp_path, [step(1, 1, 99), *launched("aten::mm", 10, "sgemm", 20, 50)])
    whole = xplane.read_bytes()
    at %= len(whole)
    xplane.write_bytes(whole[:at] + noise + (b"" if cut else whole[at + len(noise) :]))
    with contextlib.suppress(TraceError):
        assert decode_summary(encode(summarize(xplane, "host", 0)))


def test_the_bare_list_of_a_pytorch_without_kineto_is_read_too(tmp_path):
    spans = [("ProfilerStep#3", 0, 100), ("aten::mm", 10, 40)]
    events = [
        {"name": n, "ph": "X", "ts": at, "dur": d, "tid": 1, "pid": "CPU functions"} for n, at, d in spans
    ]
    summary = torch_summary(tmp_path, json.dumps(events).encode())
    assert (summary.steps, table(summary)) == (1, {"aten::mm": (40, 1)})


def test_phases_among_the_steps_are_left_out(tmp_path):
    def phase(start, end):
        return [annotation(PHASE_BEGINS, start, 1), annotation(PHASE_ENDS, end, 1)]

    events = [
        *phase(5, 2500),  # around whole steps, so no pause
        *(step(1, 10, 100), span("aten::mm", 20, 50)),
        *(*phase(110, 1110), *phase(200, 300), span("aten::softmax", 400, 500)),
        *(step(2, 1110, 600), span("aten::mm", 1120, 50), *phase(1200, 1700), span("aten::add", 1690, 20)),
        *(annotation(PHASE_BEGINS, 1710, 1), span("aten::copy_", 1720, 50, tid=2)),
    ]
    summary = torch_summary(tmp_path, events)
    assert (summary.steps, micro(summary.step_time), times(summary)) == (2, 100, (None, 110, None))
    assert table(summary) == {"aten::mm": (100, 2), "aten::add": (10, 1)}


def test_the_wait_between_marks_counts_for_each_step(tmp_path):
    marks = [mark(number, 50 * number, 10) for number in range(3)]
    summary = xplane_summary(tmp_path, {"/host:CPU": {"python": marks}})
    assert (summary.steps, micro(summary.step_time), micro(summary.duration)) == (3, 50, 110)


def test_marks_in_a_row_with_one_number_are_one_step(tmp_path):
    marks = [mark(batch // 3, 10 * batch, 10) for batch in range(6)]
    summary = xplane_summary(tmp_path, {"/host:CPU": {"python": marks}})
    assert (summary.steps, micro(summary.step_time)) == (2, 30)


def test_work_that_goes_on_after_the_last_mark_makes_up_for_the_missing_wait(tmp_path):
    lines = {
        "python": [mark(number, 50 * number, 1) for number in range(3)],
        "worker": [xla("dot", 50 * number + 1, 29) for number in range(3)],
    }
    summary = xplane_summary(tmp_path, {"/host:CPU": lines})
    assert (micro(summary.step_time), micro(summary.time.seconds)) == (50, 150)


def test_a_summary_of_the_first_format_gets_shares_of_the_step():
    stored = {
        "format": 1,
        "host": "h",
        "rank": 0,
        "device": "cpu",
        "duration": 10.0,
        "steps": 5,
        "step_time": 2.0,
        "input_time": 1.0,
        "compute_time": 2.0,
        "communication_time": None,
        "operations": [  # two threads computed side by side, and 1 s of operations is not listed
            {"name": "aten::mm", "kind": "compute", "self_time": 3.0, "share": 0.6, "count": 5},
            {"name": "DataLoader", "kind": "input", "self_time": 1.0, "share": 0.2, "count": 5},
        ],
    }
    summary = decode_summary(json.dumps(stored).encode())
    assert describe_operations(summary, 2) == "aten::mm 15%, DataLoader 10%"
    assert describe_shares(summary) == "input 10%, compute 20%, other 70%"
    assert (summary.time, summary.operation_time) == (None, 5.0)
    assert TraceSummary.from_json(json.loads(encode(summary))) == summary


@settings(QUICK, max_examples=150, deadline=None)
@given(
    st.integers(0, 4),
    st.sampled_from(["ph", "cat", "name", "pid", "tid", "ts", "dur", "args", "correlation", "bytes"]),
    st.sampled_from([None, "x", "", -1, 0, 10**30, 1e300, float("nan"), True, [], [1], {}, {"a": []}]),
)
def test_any_value_in_an_event_costs_at_most_that_event(tmp_path, at, field, value):
    copy = launched("aten::to", 10, "Memcpy HtoD (Pinned -> Device)", 20, 50, "gpu_memcpy", bytes=8)
    events = [step(1, 1, 99), *copy, span("a.py(1): f", 2, 50, "python_function")]
    (events[at]["args"] if field in ("correlation", "bytes") else events[at])[field] = value
    source, kept = tmp_path / "a.json", span("kept", 30, 5, "kernel", pid=0, correlation=11)
    source.write_text(json.dumps({"traceEvents": [kept, 7, *events]}))
    summary = convert_and_summarize(source, tmp_path / "a.xplane.pb", "host", "host", 0)
    of_the_conversion = summarize(tmp_path / "a.xplane.pb", "host", 0)
    assert decode_summary(encode(summary)) == summary
    assert at == 0 or "kept" in table(summary).keys() & table(of_the_conversion)  # unless the step has moved
