"""Tells a sampling thread what the device is doing at this moment, without waiting for it."""

from __future__ import annotations

import collections
import contextlib
import sys
from types import CodeType, FrameType
from typing import Any

from mldiag.model.step_parts import COMPUTE
from mldiag.probe import process
from mldiag.probe.devices import cuda

IDLE = ""
_NEWEST_ARRAYS = 16
_MOST_MARKS, _MOST_JITTED_CALLS = 256, 100

# A jitted function has no Python frame. The hook that follows each call tells whether a sample was in one.
sampled_call: tuple[CodeType, int] | None = None
jitted_calls: dict[tuple[int, int], tuple[CodeType, int]] = {}

# Events on the stream, oldest first, each with the part of the step whose work it follows.
_marks: collections.deque[tuple[Any, str]] = collections.deque(maxlen=_MOST_MARKS)
_spare_events: list[Any] = []
_marked_stream: Any = None


def watch_for_jitted_call(frame: FrameType) -> None:
    global sampled_call
    sampled_call = frame.f_code, frame.f_lineno


def jitted_call_returned(caller: FrameType | None, function: object) -> None:
    """Notes the calling line if the last sample was on it, and the function is not one of JAX's own."""
    global sampled_call
    sampled, sampled_call = sampled_call, None
    if sampled and caller and sampled[0] is caller.f_code and sampled[1] == caller.f_lineno:
        is_operation = str(getattr(function, "__module__", "")).startswith("jax.")
        if not is_operation and len(jitted_calls) < _MOST_JITTED_CALLS:
            jitted_calls[id(caller.f_code), caller.f_lineno] = sampled


def mark_end_of(part: str) -> None:
    """Notes that all of a part's work has been queued on the GPU."""
    stream = _marked_stream
    if stream is not None and not cuda.is_capturing_graph():
        event = _spare_events.pop() if _spare_events else sys.modules["torch"].cuda.Event()
        event.record(stream)
        _marks.append((event, part))


class DeviceActivity:
    """Follows the device of one training thread."""

    def __init__(self) -> None:
        self.kind: str | None = None  # "gpu" or "tpu", once the job is known to compute on one
        self._streams: list[Any] = []
        self._jax_platform, self._is_broken = "", False

    def look_for_streams(self) -> None:
        """Finds PyTorch's streams. Call it on the training thread, since each thread has its own."""
        global _marked_stream
        if "torch_xla" in sys.modules:  # its device cannot be asked
            self.kind = "tpu"
        elif cuda.started and process.seen_training in (None, "torch") and not cuda.is_capturing_graph():
            torch = sys.modules["torch"]
            used = list(filter(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count())))
            streams = list(map(torch.cuda.default_stream, used))
            # Any other stream may begin to capture a graph, which a question about it would abort.
            are_default = all(torch.cuda.current_stream(each.device) == each for each in streams)
            self._streams, self.kind = streams if are_default else [], "gpu" if used else None
            _marked_stream = streams[0] if are_default and len(streams) == 1 else None

    def current_work(self) -> str | None:
        """Returns the part of a step that the device is computing, IDLE, or None if there is no telling."""
        if self._is_broken:
            return None
        try:
            if self._streams:
                return self._work_on_streams()
            jax = process.running_jax() if process.seen_training in (None, "jax") else None
            return self._work_of_jax(jax) if jax else None
        except Exception:  # the device has failed, which the job learns by itself
            self._is_broken = True
            return None

    def _work_on_streams(self) -> str:
        for stream in self._streams:
            with sys.modules["torch"].cuda.device(stream.device):  # or this thread would start GPU 0
                cuda.allow_waits_during_graph_capture()
                if not stream.query():
                    return _unfinished_part()
        return IDLE

    def _work_of_jax(self, jax: Any) -> str:
        platform = self._jax_platform = self._jax_platform or jax.default_backend()
        self.kind = platform if platform in ("gpu", "tpu") else None
        if platform == "gpu":
            cuda.allow_waits_during_graph_capture()
        arrays = jax.live_arrays()  # the newest first
        older = arrays[_NEWEST_ARRAYS :: len(arrays) // _NEWEST_ARRAYS + 1]
        for array in (*arrays[:_NEWEST_ARRAYS], *older):
            try:
                if not array.is_ready():
                    return COMPUTE
            except RuntimeError:  # it has just been donated
                continue
        return IDLE


def _unfinished_part() -> str:
    with contextlib.suppress(IndexError):
        while _marks[0][0].query():
            _spare_events.append(_marks.popleft()[0])
        return _marks[0][1]
    return COMPUTE
