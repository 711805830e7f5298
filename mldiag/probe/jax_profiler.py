"""Drives JAX's profiler."""

from __future__ import annotations

import sys
from typing import Any, Callable

from mldiag.probe.frameworks import running_jax
from mldiag.probe.safety import raised_by_signal_handler


class JaxProfiler:
    def __init__(self, jax: Any) -> None:
        self._jax = jax
        # JAX has no public way to see or to reset its one session. Without this object we do without.
        self._state: Any = getattr(sys.modules.get("jax._src.profiler"), "_profile_state", None)
        self._annotation: Any = None

    @classmethod
    def find(cls) -> JaxProfiler | None:
        jax = running_jax()
        return cls(jax) if jax else None

    @property
    def busy(self) -> bool:
        names = ("profile_session", "session")  # up to JAX 0.10, and in 0.12
        return any(getattr(self._state, name, None) is not None for name in names)

    def wait_for_device(self) -> None:
        """Without this before both start and stop, the trace holds other steps than those dispatched."""
        for array in self._jax.live_arrays():
            try:
                array.block_until_ready()
            except Exception as error:  # donated, or failed: the job meets that error by itself
                if raised_by_signal_handler(error):
                    raise

    def start(self, folder: str, make_way: Callable[[], None]) -> None:
        profiler = self._jax.profiler
        if hasattr(profiler, "ProfileOptions"):
            options = profiler.ProfileOptions()
            options.python_tracer_level = 0  # it makes a capture dozens of times larger
            options.host_tracer_level = 2  # older JAX starts from 1, which leaves out CPU operations
            profiler.start_trace(folder, profiler_options=options)
        else:
            profiler.start_trace(folder)
        if hasattr(self._state, "lock"):
            self._state.lock = _Tripwire(self._state.lock, make_way)

    def begin_step(self, step: int) -> None:
        self.end_step()
        self._annotation = self._jax.profiler.StepTraceAnnotation("train", step_num=step)
        self._annotation.__enter__()

    def end_step(self) -> None:
        annotation, self._annotation = self._annotation, None
        if annotation is not None:
            annotation.__exit__(None, None, None)

    def disarm(self) -> None:
        if isinstance(getattr(self._state, "lock", None), _Tripwire):
            self._state.lock = self._state.lock.real

    def stop(self) -> None:
        try:
            self._jax.profiler.stop_trace()
        except Exception:
            if self.busy:  # a failed export would block every later capture, the script's too
                self._state.reset()
            raise


class _Tripwire:
    """Stands in for the profiler's lock during a capture.

    A script that starts its own trace then would get an exception. Every way to start one takes this
    lock first, which is our moment to stop.
    """

    def __init__(self, real: Any, make_way: Callable[[], None]) -> None:
        self.real, self._make_way = real, make_way

    def __enter__(self) -> None:
        self._make_way()
        self.real.acquire()

    def __exit__(self, *_: object) -> None:
        self.real.release()
