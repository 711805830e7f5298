"""Drives TensorFlow's profiler."""

from __future__ import annotations

import sys
from typing import Any

from mldiag.model.options import ProfileOptions
from mldiag.probe.imports import imported
from mldiag.probe.profilers import script_profiler
from mldiag.probe.profilers.base import Profiler


def _state() -> Any:
    return sys.modules.get("tensorflow.python.profiler.profiler_v2")


class TensorFlowProfiler(Profiler):
    name = "tensorflow"

    def __init__(self) -> None:
        self._tf = imported("tensorflow")

    @classmethod
    def is_usable(cls) -> bool:
        return imported("tensorflow") is not None

    @classmethod
    def is_running(cls) -> bool:
        return getattr(_state(), "_profiler", None) is not None

    @classmethod
    def set_tripwire(cls) -> None:
        script_profiler.put_on_lock(_state(), "_profiler_lock")

    def wait_for_device(self) -> None:
        tf = self._tf
        # Asking for the devices would fix their configuration, which the script may not have done yet.
        context = sys.modules["tensorflow.python.eager.context"].context()
        if context._initialized and tf.executing_eagerly() and hasattr(tf.raw_ops, "SyncDevice"):
            for device in tf.config.list_logical_devices("GPU"):
                if "/job:" not in device.name:  # those of other tasks are theirs to wait for
                    with tf.device(device.name):
                        tf.raw_ops.SyncDevice()

    def start(self, folder: str, options: ProfileOptions) -> None:
        profiler = self._tf.profiler.experimental
        chosen = profiler.ProfilerOptions(
            host_tracer_level=options.host_level,
            python_tracer_level=int(options.python),
            device_tracer_level=1,
        )
        was_running = self.is_running()
        try:
            profiler.start(folder, chosen)
        except Exception:
            if not was_running:  # refused by a profiler server, it would keep a session that never began
                _state()._profiler = None
            raise

    def export(self) -> None:
        self._tf.profiler.experimental.stop()

    def discard(self) -> bool:
        _state()._profiler = None  # a session that is freed stops without collecting
        return True

    def _step_mark(self, step: int) -> Any:
        return self._tf.profiler.experimental.Trace("train", step_num=step, _r=1)
