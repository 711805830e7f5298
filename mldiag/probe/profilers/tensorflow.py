"""Drives TensorFlow's profiler."""

from __future__ import annotations

import sys
from typing import Any

from mldiag.model.profile_options import ProfileOptions
from mldiag.probe.imports import imported
from mldiag.probe.profilers import script_profiler
from mldiag.probe.profilers.base import Profiler


def _state() -> Any:
    return sys.modules.get("tensorflow.python.profiler.profiler_v2")


class TensorFlowProfiler(Profiler):
    """Records with ``tf.profiler.experimental``, which may be started and stopped on any thread."""

    name, label = "tensorflow", "TensorFlow"

    def __init__(self) -> None:
        self._tf = imported("tensorflow")

    @classmethod
    def has_started(cls) -> bool:
        context = getattr(sys.modules.get("tensorflow.python.eager.context"), "_context", None)
        return cls.is_usable() and getattr(context, "_initialized", False)

    @classmethod
    def is_running(cls) -> bool:
        return getattr(_state(), "_profiler", None) is not None

    @classmethod
    def watch_script_profiler(cls) -> None:
        script_profiler.watch_lock(_state(), "_profiler_lock")

    def wait_for_device(self) -> None:
        tf = self._tf
        # Listing the devices would fix their configuration, which the script may not have done yet.
        context = sys.modules["tensorflow.python.eager.context"].context()
        if context._initialized and tf.executing_eagerly() and hasattr(tf.raw_ops, "SyncDevice"):
            for device in tf.config.list_logical_devices("GPU"):
                if "/job:" not in device.name:  # other tasks wait for their own devices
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
            if not was_running:  # if a profiler server blocks the start, TensorFlow keeps a dead session
                _state()._profiler = None
            raise

    def export(self) -> None:
        self._tf.profiler.experimental.stop()

    def discard(self) -> bool:
        _state()._profiler = None  # a session that is freed stops without collecting
        return True

    def annotation(self, name: str) -> Any:
        return self._tf.profiler.experimental.Trace(name)

    def _step_mark(self, step: int) -> Any:
        return self._tf.profiler.experimental.Trace("train", step_num=step, _r=1)
