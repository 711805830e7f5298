"""The findings about idle devices, communication, copies and precision. Events are in microseconds."""

import dataclasses

import pytest

from mldiag.model.step_parts import Hotspot, Place
from tests.support.chrome_traces import (
    H100,
    LOADER,
    annotation,
    frame,
    launched,
    loop,
    span,
    torch_summary,
    wait,
)
from tests.support.findings import findings, rank_time

STEP = 10_000
PAGEABLE, PINNED = "Memcpy HtoD (Pageable -> Device)", "Memcpy HtoD (Pinned -> Device)"


@pytest.fixture
def traced(tmp_path):
    def summary(one_step, devices=H100):
        return torch_summary(tmp_path, loop(STEP, one_step), deviceProperties=devices)

    return summary


def found_in(*traces):
    ranked = [
        dataclasses.replace(trace, rank=rank, time=dataclasses.replace(trace.time, rank=rank))
        for rank, trace in enumerate(traces)
    ]
    return findings(*(trace.time for trace in ranked), traces=ranked)


def shares(found):
    return [(each.kind, round(each.share, 2)) for each in found]


def product(at, length, kernel="nvjet_tst"):
    return launched("aten::mm", at, kernel, at, length)


def on_gpu(rank=0, **parts):
    return rank_time(rank, device="gpu", device_idle=0.5, **parts)


def test_work_that_a_busy_gpu_hides_is_no_finding(traced):
    def one_step(at):
        return [
            *product(at, 9900),
            annotation(LOADER, at + 100, 3000),
            frame("train.py(1): slow", at + 3100, 6000),
            *launched("aten::to", at + 20, PINNED, at + 30, 5000, "gpu_memcpy", stream=8),
            *launched("record_param_comms", at + 40, "ncclKernel", at + 50, 8000, stream=9),
        ]

    assert found_in(traced(one_step)) == []


def test_an_idle_gpu_is_reported_with_its_reason(traced):
    def tiny(at):
        return [event for n in range(100) for event in product(at + 100 * n, 5)]

    def launching(at):
        return [event for n in range(40) for event in product(at + 250 * n, 100)]

    def waiting(at):
        return [
            *launching(at),
            *(wait(at + 250 * n + 20, 90) for n in range(40)),
            frame("a.py(8): log", at, STEP),
        ]

    cases = {
        "too small": (tiny, 0.95, "launches 100 kernels"),
        "the host to launch its work": (launching, 0.6, "torch.compile"),
        "waits that the script forces, in log (a.py:8)": (waiting, 0.6, "40 times in a step"),
        "outside any operation": (lambda at: product(at, 3000), 0.7, "Python's stacks"),
        "most of all aten::sort": (
            lambda at: [*product(at, 3000), span("aten::sort", at + 3000, 7000)],
            0.7,
            "CPU",
        ),
    }
    for why, (one_step, share, advice) in cases.items():
        (finding,) = found_in(traced(one_step))
        assert shares([finding]) == [("device_idle", share)]
        assert why in finding.summary and advice in finding.advice
        assert finding.speedup == pytest.approx(1 / (1 - share))


def test_idle_time_counts_once_and_small_causes_stay_with_the_rest(traced):
    def loading(length):
        return traced(lambda at: [annotation(LOADER, at, length), *product(at + 8000, 2000)])

    assert shares(found_in(loading(5000))) == [("input", 0.5), ("device_idle", 0.3)]
    assert shares(found_in(loading(500))) == [("device_idle", 0.8)]


def test_samples_tell_of_an_idle_gpu_and_outweigh_a_trace(traced):
    where = Place("train.py", 9, "log")
    (finding,) = findings(on_gpu(compute=10, sync=8, launch=2, hotspots=[Hotspot("sync", where, 0.7)]))
    assert (finding.kind, finding.share, finding.where) == ("device_idle", pytest.approx(0.5), where)
    slowed = traced(lambda at: product(at, 3000))
    assert findings(on_gpu(compute=19, launch=1), traces=[slowed]) == []
    assert shares(findings(rank_time(device="gpu", compute=20), traces=[slowed])) == [("device_idle", 0.7)]


def test_the_idle_time_of_one_rank_counts_once():
    slow = on_gpu(1, compute=10, launch=10)
    assert shares(findings(on_gpu(compute=10, communication=10), slow)) == [("straggler", 0.5)]
    (alone,) = findings(on_gpu(compute=20), slow)
    assert (alone.kind, alone.rank) == ("device_idle", 1)


def test_communication_is_what_all_ranks_spend(traced):
    def exchanging(length):
        def one_step(at):
            exchange = launched(
                "record_param_comms", at + 20, "ncclKernel", at + STEP - length, length, stream=9
            )
            return [*product(at, STEP - length), *exchange]

        return traced(one_step)

    assert shares(found_in(exchanging(3000), exchanging(7000))) == [
        ("straggler", 0.4),
        ("communication", 0.3),
    ]
    (finding,) = findings(rank_time(compute=10, communication=10), rank_time(1, compute=10, communication=11))
    assert (finding.kind, finding.rank, finding.speedup) == ("communication", None, pytest.approx(2))
    assert "accumulate 9 batches" in finding.advice
    # Only rank 0 has a trace, and the samples show whom it waits for.
    sampled = on_gpu(compute=10), on_gpu(1, compute=3, input=7)
    assert shares(findings(*sampled, traces=[exchanging(7000)])) == [("input", 0.7)]


@pytest.mark.parametrize(
    ("copy", "size", "advice"),
    [
        (PAGEABLE, 2**26, "64.0 MiB from pageable memory: set pin_memory=True"),
        (PINNED, 2**26, "second CUDA stream"),
        ("Memcpy DtoH (Device -> Pageable)", 2**26, "reduce the results"),
    ],
)
def test_copies_that_nothing_hides(traced, copy, size, advice):
    def one_step(at):
        return [
            *launched("aten::to", at, copy, at, 4000, "gpu_memcpy", bytes=size),
            *product(at + 4000, 6000),
        ]

    (finding,) = found_in(traced(one_step))
    assert shares([finding]) == [("copies", 0.4)] and advice in finding.advice


def test_full_precision_is_reported_only_where_the_gpu_has_faster(traced):
    def found(kernel, name="NVIDIA H100", major=9):
        def one_step(at):
            return [*product(at, 8000, kernel), *product(at + 8000, 2000, "add")]

        return found_in(traced(one_step, [{"id": 0, "name": name, "computeMajor": major}]))

    (finding,) = found("sm80_xmma_gemm_f32f32_f32f32_f32_tn")
    assert shares([finding]) == [("precision", 0.8)] and "torch.bfloat16" in finding.advice
    assert finding.speedup == pytest.approx(1 / (0.8 / 16 + 0.2 / 2))
    assert "GradScaler" in found("volta_sgemm_64x64_nt", "Tesla V100", 7)[0].advice
    assert found("Cijk_Ailk_Bljk_SB_MT64x64x16", "AMD Instinct MI300X")[0].kind == "precision"
    assert (
        found("maxwell_sgemm_128x64", "Tesla P100", 6) == found("volta_sgemm_32", "GeForce GTX 1650", 7) == []
    )
    for fast in (
        "sm90_xmma_gemm_f32f32_tf32f32_f32_nt",
        "cutlass_80_tensorop_s1688gemm",
        "volta_fp16_sgemm_fp16",
    ):
        assert found(fast) == []
