"""The parts of a step in traces whose every moment is known. Events are in microseconds."""

import pytest

from mldiag.analysis.traces.python_frames import users_place
from mldiag.model.step_parts import Place
from mldiag.model.trace_summary import Copies, describe_operations, describe_shares
from mldiag.store.formats.records import encode
from mldiag.store.formats.trace_summaries import decode_summary
from tests.support.chrome_traces import (
    BACKWARD,
    H100,
    LOADER,
    annotation,
    frame,
    launched,
    loop,
    span,
    step,
    torch_summary,
    wait,
)


def milliseconds(summary):
    assert summary.time.seconds == pytest.approx(summary.step_time * summary.steps)
    return {part: round(seconds * 1e3, 1) for part, seconds in summary.time.per_step().items()}


def functions(summary):
    return [(each.part, each.where.function, each.calls) for each in summary.time.hotspots]


def test_on_a_cpu_only_long_pauses_are_python(tmp_path):
    def one_step(at):
        return [
            annotation(LOADER, at, 2000),
            frame("data.py(41): decode", at + 100, 1800),
            frame("PIL/Image.py(9): load", at + 200, 1500),
            *(span("aten::mm", at + 2000 + 200 * n, 100) for n in range(5)),
            *(span(BACKWARD, at + 3000, 900), span(BACKWARD, at + 4000, 1000)),
            annotation("gloo:all_reduce", at + 4500, 1500, tid=2),
            annotation("Optimizer.step#SGD.step", at + 6000, 1000),
            frame("train.py(7): accuracy", at + 7000, 9000),
            frame("<built-in function max>", at + 7000, 5),
            frame("lightning/pytorch/trainer.py(1): log", at + 16_000, 4000),
        ]

    summary = torch_summary(tmp_path, [frame("train.py(1): <module>", 0, 90_000), *loop(20_000, one_step)])
    expected = {"input": 2, "forward": 1, "backward": 2, "optimizer": 1, "communication": 1}
    assert milliseconds(summary) == {**expected, "python": 9, "framework": 4}
    assert functions(summary)[:2] == [("python", "accuracy", None), ("input", "decode", "PIL.load")]
    assert summary.time.hotspots[0].where == Place("train.py", 7, "accuracy")
    assert (summary.time.device_idle, summary.time.loader.kind, summary.device_work) == (None, "torch", None)
    assert decode_summary(encode(summary)) == summary


def test_on_a_gpu_only_what_leaves_it_idle_counts(tmp_path):
    def one_step(at):
        return [
            annotation(LOADER, at, 1000),
            *launched(
                "aten::to",
                at + 1000,
                "Memcpy HtoD (Pageable -> Device)",
                at + 1000,
                1000,
                "gpu_memcpy",
                bytes=9,
            ),
            *launched("aten::mm", at + 1100, "ampere_sgemm_128x64_nn", at + 2000, 3000),
            span(BACKWARD, at + 1150, 200, tid=2),
            *launched("aten::mm", at + 1200, "nvjet_tst", at + 5000, 4000, tid=2),
            *launched("record_param_comms", at + 1300, "ncclKernel", at + 8000, 3000, stream=9, tid=2),
            annotation("Optimizer.step#SGD.step", at + 1400, 100),
            *launched("aten::add_", at + 1410, "add", at + 11_000, 1000),
            frame("train.py(3): hidden", at + 1500, 5000),
            wait(at + 6500, 5700),
            frame("train.py(7): exposed", at + 12_200, 7800),
        ]

    summary = torch_summary(tmp_path, loop(20_000, one_step), deviceProperties=H100)
    expected = {"input": 1, "forward": 3, "backward": 4, "optimizer": 1, "communication": 2, "copies": 1}
    assert milliseconds(summary) == {**expected, "sync": 0.2, "python": 7.8}
    assert functions(summary) == [("python", "exposed", None)]
    assert summary.time.hidden == {"python": pytest.approx(3 * 0.0045)}
    assert summary.time.device_idle == pytest.approx(18 / 51)  # from its first work to its last
    assert describe_shares(summary).startswith("GPU idle 35%; input 5%, forward 15%, ")
    assert describe_operations(summary, 2) == "aten::mm 35%, ncclKernel 10%"
    work = summary.device_work
    assert (work.name, work.kernels, work.waits) == ("NVIDIA H100", 9, 3)
    assert work.full_precision_share == pytest.approx(0.15)
    assert work.copies == [Copies("to device", "pageable", 3, 27, 0.003)]
    assert decode_summary(encode(summary)) == summary


def test_a_gpu_that_lags_behind_the_host_is_timed_by_the_steps_own_work(tmp_path):
    events = [span("earlier", 1000, 5000, "kernel", pid=0, tid=7, correlation=1)]
    for number in range(3):
        at = 1000 + 100 * number
        events += launched("aten::mm", at + 10, "gemm", 6000 + 5000 * number, 5000)
        events += [step(number, at, 100, finished=number < 2)]
    summary = torch_summary(tmp_path, events)
    assert (summary.steps, milliseconds(summary)) == (2, {"compute": 5})


def test_compiling_takes_the_operations_inside_it(tmp_path):
    def one_step(at):
        compiling = [span("_compile.compile_inner (dynamo_timed)", at, 900), span("aten::empty", at + 5, 500)]
        return [*(compiling if at == 1000 else ()), span("aten::mm", at + 900 * (at == 1000), 100)]

    time = torch_summary(tmp_path, loop(1000, one_step)).time
    assert (time.parts["compile"], time.occurrences) == (pytest.approx(0.0009), {"compile": 1})


def test_the_users_frames_are_told_from_those_of_libraries():
    own = ["train.py(3): <module>", "my/data.py(4): load", "/code/app.py(5): f", "$train.py:6 step"]
    others = [
        *("torch/optim/sgd.py(1): step", "json/encoder.py(1): encode", "threading.py(1): wait"),
        *("/usr/lib/python3.11/site-packages/any/x.py(1): f", "<frozen os>(1): get", "nn.Module: Linear_0"),
        *("<built-in function len>", "$api.py:1 block_until_ready", "$builtins max"),
    ]
    assert [users_place(name).line for name in own] == [3, 4, 5, 6]
    assert list(filter(users_place, others)) == []
