"""Detaches NVIDIA's CUPTI after a PyTorch capture. Left attached, it slows each later launch of a kernel."""

from __future__ import annotations

import contextlib
import os
import time
from typing import Any, Iterator

_VARIABLE = "TEARDOWN_CUPTI"  # Kineto reads it as its profiler stops
_FIRST_SAFE_CUDA = (12, 6)  # before it, CUDA graphs crash the capture after a detachment
_MOST_SECONDS = 2.0


@contextlib.contextmanager
def detached_afterwards(torch: Any) -> Iterator[None]:
    """Makes Kineto detach CUPTI when the block stops its profiler, unless the variable is already set."""
    if _VARIABLE in os.environ or not _is_safe(torch):
        yield
        return
    before = _threads()
    os.putenv(_VARIABLE, "1")
    try:
        yield
    finally:
        os.unsetenv(_VARIABLE)
    # Kineto starts a thread that waits for the next call of CUDA. Until it has ended, neither another
    # capture nor the process's exit is safe.
    started, until = _threads() - before, time.monotonic() + _MOST_SECONDS
    while started & _threads() and time.monotonic() < until:
        torch.cuda.default_stream().query()
        time.sleep(0.002)


def _is_safe(torch: Any) -> bool:
    cuda = torch.cuda
    if (
        not (torch.version.cuda and cuda.is_initialized() and _threads())
        or cuda.is_current_stream_capturing()
    ):
        return False
    is_recent = tuple(map(int, torch.version.cuda.split(".")[:2])) >= _FIRST_SAFE_CUDA
    # Detaching waits for the device, which may be the very thing that hangs.
    return (
        is_recent
        and torch._C._cuda_hasPrimaryContext(cuda.current_device())
        and cuda.default_stream().query()
    )


def _threads() -> set[str]:
    try:
        return set(os.listdir("/proc/self/task"))
    except OSError:
        return set()
