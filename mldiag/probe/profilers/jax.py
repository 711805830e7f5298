"""Drives JAX's profiler."""

from __future__ import annotations

import sys
from typing import Any

from mldiag.model.profile_options import ProfileOptions
from mldiag.probe.process import running_jax
from mldiag.probe.profilers import script_profiler
from mldiag.probe.profilers.base import Profiler
from mldiag.probe.safety import raised_by_signal_handler


def _state() -> Any:
    """Returns JAX's private session object, if it has one. There is no public way to see or reset it."""
    return getattr(sys.modules.get("jax._src.profiler"), "_profile_state", None)


class JaxProfiler(Profiler):
    """Records with ``jax.profiler``, which may be started and stopped on any thread."""

    name, label = "jax", "JAX"

    def __init__(self) -> None:
        self._jax = running_jax()

    @classmethod
    def is_usable(cls) -> bool:
        return running_jax() is not None

    @classmethod
    def is_running(cls) -> bool:
        names = ("profile_session", "session")  # up to JAX 0.10, and in 0.12
        return any(getattr(_state(), name, None) is not None for name in names)

    @classmethod
    def watch_script_profiler(cls) -> None:
        script_profiler.watch_lock(_state(), "lock")

    def wait_for_device(self) -> None:
        for array in self._jax.live_arrays():
            try:
                array.block_until_ready()
            except Exception as error:  # donated, or failed: the job meets that error by itself
                if raised_by_signal_handler(error):
                    raise

    def start(self, folder: str, options: ProfileOptions) -> None:
        profiler = self._jax.profiler
        if not hasattr(profiler, "ProfileOptions"):
            profiler.start_trace(folder)
            return
        chosen = profiler.ProfileOptions()
        chosen.python_tracer_level = int(options.python)  # it makes a capture dozens of times larger
        chosen.host_tracer_level = options.host_level  # older JAX starts from 1, without CPU operations
        profiler.start_trace(folder, profiler_options=chosen)

    def export(self) -> None:
        try:
            self._jax.profiler.stop_trace()
        except Exception:
            if self.is_running():  # a failed export would block every later capture, the script's too
                _state().reset()
            raise

    def discard(self) -> bool:
        if not self.is_running():
            return False
        _state().reset()  # a session that is freed stops without collecting
        return True

    def annotation(self, name: str) -> Any:
        return self._jax.profiler.TraceAnnotation(name)

    def _step_mark(self, step: int) -> Any:
        return self._jax.profiler.TraceAnnotation("train", _r=1, step_num=step)
