"""Writes traces in the shape that PyTorch gives them on a GPU, for a machine that has no real ones."""

from __future__ import annotations

import gzip
import itertools
import json
import random
from pathlib import Path
from typing import Any

STEPS = 4
# By name: the kernels in a step, and the mean microseconds of one. The host needs 40 to launch each.
LOOPS = {"launch-bound": (1500, 8), "busy": (800, 90), "small": (150, 30)}
_OPERATIONS = ("linear", "conv2d", "layer_norm", "gelu", "add", "softmax", "mul")
_KERNEL = (
    "void at::native::vectorized_elementwise_kernel<4, at::native::{}_kernel_cuda(at::TensorIterator&)>(int)"
)


def write_traces(folder: Path) -> Path:
    for name, (kernels, length) in LOOPS.items():
        devices = [{"id": 0, "name": "NVIDIA A100", "computeMajor": 8}]
        heading = {"schemaVersion": 1, "deviceProperties": devices, "distributedInfo": {"rank": 0}}
        events = ",\n".join(map(json.dumps, _events(kernels, length)))
        text = f'{json.dumps(heading, indent=1)[:-1]}, "traceEvents": [\n{events}\n]}}'
        (folder / f"{name}.json.gz").write_bytes(gzip.compress(text.encode()))
    return folder


def _events(kernels: int, length: float) -> list[dict[str, Any]]:
    def span(
        category: str, name: str, start: float, duration: float, on_gpu: bool, args: object
    ) -> dict[str, Any]:
        place = {"pid": 0, "tid": 7} if on_gpu else {"pid": 100, "tid": 100}
        times = {"ts": round(start, 3), "dur": round(duration, 3)}
        return {"ph": "X", "cat": category, "name": name, **place, **times, "args": args}

    chance, numbers = random.Random(0), itertools.count(1)
    on_host, on_gpu = [], []
    now = free_at = 4.4e12
    for step in range(STEPS):
        step_time = kernels * max(40, length)
        on_host.append(
            span(
                "user_annotation",
                f"ProfilerStep#{step}",
                now,
                step_time,
                False,
                {"External id": next(numbers)},
            )
        )
        for layer in range(kernels):
            at, name = now + 40 * layer + 1, _OPERATIONS[layer % len(_OPERATIONS)]
            for inner, offset, duration in (
                (name, 0, 30),
                ("empty", 1, 3),
                ("view", 5, 2),
                (f"_{name}", 9, 18),
            ):
                number = next(numbers)
                ids = {"External id": number, "Record function id": 0, "Ev Idx": number}
                on_host.append(span("cpu_op", f"aten::{inner}", at + offset, duration, False, ids))
            ids = {"External id": number, "correlation": number}
            launch = {"device": 0, "stream": 7, "grid": [layer % 50 + 1, 1, 1], "block": [128, 1, 1], **ids}
            start, duration = max(free_at, at + 20) + 1, length * chance.uniform(0.5, 1.4)
            on_gpu += [
                span("cuda_runtime", "cudaLaunchKernel", at + 12, 6, False, {"cbid": 211, **ids}),
                {
                    "ph": "s",
                    "id": number,
                    "pid": 100,
                    "tid": 100,
                    "ts": at + 12,
                    "cat": "ac2g",
                    "name": "ac2g",
                },
                span("kernel", _KERNEL.format(name), start, duration, True, launch),
                {
                    "ph": "f",
                    "id": number,
                    "pid": 0,
                    "tid": 7,
                    "ts": round(start, 3),
                    "cat": "ac2g",
                    "name": "ac2g",
                },
            ]
            free_at = start + duration
        now += step_time
    return on_host + on_gpu
