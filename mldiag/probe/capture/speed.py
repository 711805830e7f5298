"""Feeds the slowdown detector, and keeps it from judging steps that compiling or profiling slowed."""

from __future__ import annotations

import sys
from typing import Any

from mldiag.model.profile_options import ProfileOptions
from mldiag.model.slowdown import Slowdown, SlowdownDetector
from mldiag.probe.imports import when_imported
from mldiag.probe.recording.clock import TRAINING_PHASE, StepClock, now

_jax_compilations: list[int] = []  # the count, once a listener is installed


class SpeedMonitor:
    """Watches one process's step rate for a slowdown."""

    def __init__(self, clock: StepClock, options: ProfileOptions) -> None:
        self._clock, self._detector = clock, SlowdownDetector(options.slowdown, options.cooldown)
        self._counts = (0, 0)
        count_compilations()

    def step_done(self, step: int, captures: int, disturbed: bool) -> Slowdown | None:
        """Returns the slowdown, if there is one. It is called every ``BLOCK_SECONDS``, not every step."""
        at, counts = now(), (captures, compilations())
        if disturbed or counts != self._counts:
            self._counts = counts
            self._detector.disturb()
        for name in self._clock.phases:
            self.phase_held_steps(name)
        return self._detector.step_done(step, at - self._clock.paused)

    def phase_held_steps(self, name: str) -> None:
        if not TRAINING_PHASE.search(name):
            self._detector.disturb()


def count_compilations() -> None:
    """Makes ``compilations`` see JAX's from now on. The other frameworks keep a count of their own."""
    if not _jax_compilations:
        _jax_compilations.append(0)
        when_imported("jax._src.monitoring", _listen_to_jax)


def _listen_to_jax(monitoring: Any) -> None:
    def count(event: str, *_: object, **__: object) -> None:
        _jax_compilations[0] += "/compile/" in event

    if hasattr(monitoring, "register_event_duration_secs_listener"):
        monitoring.register_event_duration_secs_listener(count)


def compilations() -> int:
    """Returns a number that changes when a framework traces or compiles."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", {})
    tracing = sys.modules.get("tensorflow.python.eager.polymorphic_function.tracing_compilation")
    tensorflow = getattr(tracing, "_graph_building_time_counter", None)
    torch = counters.get("stats", {}).get("unique_graphs", 0)
    return int(_jax_compilations[0] + torch + (tensorflow.get_cell().value() if tensorflow else 0))
