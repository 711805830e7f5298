"""Corrects the parts of samples by what came before and after them in the same step."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from mldiag.analysis.samples.values import Classified
from mldiag.model.step_parts import BACKWARD, COMPILE, COMPUTE, EVALUATION, FORWARD, INPUT, OPTIMIZER

_SPANS_KEPT = 200
_LEAST_SAMPLES, _LEAST_STEPS_OF_TIME, _MOST_BACKWARD = 4, 5, 0.1


def count_first_run_as_compiling(samples: list[Classified]) -> None:
    """TensorFlow optimizes a new graph as it first runs it. Half of the last sample is left to the run."""
    compiling = None
    for at, sample in enumerate(list(samples)):
        if sample.part == COMPILE:
            compiling = sample
        elif compiling and sample.part == COMPUTE:
            if at == len(samples) - 1:
                sample = sample._replace(seconds=sample.seconds / 2)
                samples.append(sample)
            samples[at] = compiling._replace(seconds=sample.seconds)


class SharedLoop:
    """Recognizes an evaluation that goes through the training loop's own lines, with its updates skipped."""

    def __init__(self) -> None:
        self._spans: collections.deque[tuple[float, int]] = collections.deque(maxlen=_SPANS_KEPT)

    def learn(self, steps: int, seconds: float) -> None:
        self._spans.append((seconds / steps, steps))

    def mark_evaluation(self, samples: list[Classified], in_loop: Sequence[bool]) -> None:
        """Relabels forward passes that go on for many steps' time without a backward pass."""
        forward = [at for at, each in enumerate(samples) if in_loop[at] and each.host_part == FORWARD]
        if len(forward) < _LEAST_SAMPLES:
            return
        seconds = sum(samples[at].seconds for at in forward)
        between = samples[forward[0] : forward[-1]]
        backward = sum(each.seconds for each in between if each.host_part == BACKWARD)
        if seconds > _LEAST_STEPS_OF_TIME * self._usual_step() and backward < _MOST_BACKWARD * seconds:
            for at in range(forward[0], forward[-1] + 1):
                if samples[at].host_part in (FORWARD, COMPUTE, INPUT, OPTIMIZER):
                    samples[at] = samples[at]._replace(part=EVALUATION, host_part=EVALUATION, is_hidden=False)

    def _usual_step(self) -> float:
        """Returns the median of the recent steps' seconds."""
        left = sum(steps for _, steps in self._spans) / 2
        for seconds, steps in sorted(self._spans):
            if (left := left - steps) <= 0:
                return seconds
        return float("inf")
