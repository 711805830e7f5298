"""Reads PyTorch's CUDA tensors from another thread, also while the script captures a CUDA graph."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from typing import Any

from mldiag.probe.devices import Fetch
from mldiag.probe.imports import when_imported

_RELAXED = 2  # CU_STREAM_CAPTURE_MODE_RELAXED, and hipStreamCaptureModeRelaxed

# Pinned buffers with their events, by device, dtype and length. They are reused and never freed: to free one,
# PyTorch records an event on the stream that used it, which by then may be capturing a graph.
_spare: dict[tuple[Any, Any, int], list[tuple[Any, Any]]] = {}
_this_thread = threading.local()

started = False  # whether PyTorch has started CUDA. A variable, because every step reads it.


def _note_start() -> None:
    global started
    started = True


def _watch_for_start(cuda: Any) -> None:
    with contextlib.suppress(AttributeError):
        cuda._lazy_call(_note_start)


def is_capturing_graph() -> bool:
    """Whether this thread's work goes into a CUDA graph instead of running."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    return bool(cuda and cuda.is_initialized() and cuda.is_current_stream_capturing())


def snapshot(values: list[Any]) -> Fetch:
    """Queues a copy to the host. Reading the device later would wait for all steps queued by then."""
    torch, device = sys.modules["torch"], values[0].device
    if is_capturing_graph():
        raise TypeError("a CUDA graph is being captured; record it after the replay")
    copy = torch.stack([value.detach().reshape(()) for value in values])
    spare = _spare.setdefault((device, copy.dtype, len(values)), [])
    try:
        on_host, copied = spare.pop()
    except IndexError:
        with torch.inference_mode(False):  # or it could not be written to outside that mode
            on_host = torch.empty(copy.shape, dtype=copy.dtype, device="cpu", pin_memory=True)
        copied = torch.cuda.Event(blocking=True)
    on_host.copy_(copy, non_blocking=True)
    copied.record(torch.cuda.current_stream(device))

    def fetch() -> list[float]:
        _wait_for(copied, device)
        numbers = [float(number) for number in on_host.tolist()]
        spare.append((on_host, copied))
        return numbers

    return fetch


def mark_progress() -> Fetch | None:
    """Returns a function that waits for the GPU work queued so far, or None if there is no such work."""
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda is None or not cuda.is_initialized():
        return None
    device = cuda.current_device()
    # An event would open a context on a GPU that the job has only asked about.
    if not sys.modules["torch"]._C._cuda_hasPrimaryContext(device) or cuda.is_current_stream_capturing():
        return None
    spare = _spare.setdefault((device, None, 0), [])
    try:
        _, reached = spare.pop()
    except IndexError:
        reached = cuda.Event(blocking=True)
    reached.record()

    def fetch() -> list[float]:
        _wait_for(reached, device)
        spare.append((None, reached))
        return []

    return fetch


def _wait_for(event: Any, device: Any) -> None:
    with sys.modules["torch"].cuda.device(device):  # a new thread would otherwise open a context on GPU 0
        allow_waits_during_graph_capture()
        event.synchronize()


def allow_waits_during_graph_capture() -> None:
    """Lets a probe thread wait for the GPU. By default, that aborts any thread's capture of a CUDA graph."""
    ctypes = sys.modules.get("ctypes")  # PyTorch has imported it
    if ctypes is None or hasattr(_this_thread, "is_relaxed"):
        return
    hip = getattr(getattr(sys.modules.get("torch"), "version", None), "hip", None)
    library, prefix = (f"libamdhip64.so.{hip.partition('.')[0]}", "hip") if hip else ("libcuda.so.1", "cu")
    with contextlib.suppress(OSError, AttributeError):  # the process has not loaded the driver
        exchange = ctypes.CDLL(library, os.RTLD_NOLOAD)[f"{prefix}ThreadExchangeStreamCaptureMode"]
        if exchange(ctypes.byref(ctypes.c_int(_RELAXED))) == 0:
            _this_thread.is_relaxed = True


when_imported("torch.cuda", _watch_for_start)
