"""Numbers the steps of a script that counts them itself, with ``mldiag.steps`` or ``mldiag.step``."""

from __future__ import annotations

from mldiag.probe.recording.axes import SeriesAxis, SeriesKind
from mldiag.probe.recording.detection import Detection
from mldiag.probe.recording.step_tracker import StepTracker


class ScriptLoop:
    """Takes the step counter over from the other sources, because what the script says itself wins."""

    def __init__(self, steps: StepTracker, detection: Detection) -> None:
        self._steps, self._clock, self._detection = steps, steps.clock, detection
        self._numbers: SeriesAxis | None = None  # those that the script gives ``mldiag.step``
        self._offset = 0  # from those numbers to the counter's

    def enter(self, start: int | None, least: int) -> None:
        """Begins a loop over ``mldiag.steps``, at ``start`` or else at ``least`` or later."""
        self._take_counter(max(0, least) if start is None else start, is_given=start is not None)
        self._steps.end_step(timed=False)
        if self._clock.enter_loop(start, least):
            self._steps.counter_went_back()
        self._steps.corrections.training_begins_at(self._clock.next)

    def step(self, number: int | None) -> None:
        """Ends a step and begins the next. The counter keeps rising if the numbers restart each epoch."""
        steps, clock, numbers = self._steps, self._clock, self._numbers
        if not clock.has_own_loop or steps.recorded_steps.counts:
            self._take_counter(number or 0, is_given=number is not None)
            steps.corrections.training_begins_at(clock.next if number is None else number)
        steps.end_step()
        if number is not None and numbers is None:
            self._numbers = SeriesAxis(SeriesKind.OTHER, number, 0.0, clock)
            steps.recorded_steps.may_renumber = False
        elif number is not None and numbers is not None:
            if numbers.starts_again_at(number):
                self._offset = clock.next - number
            numbers.first, numbers.last = min(numbers.first, number), number
        steps.begin_step(clock.next if number is None else number + self._offset)

    def _take_counter(self, first: int, is_given: bool) -> None:
        self._steps.recorded_steps.stop_counting(for_loop=True)
        if self._detection.counts:
            self._detection.hand_over_to_script(first, is_given)
        self._clock.has_own_loop = True
        if is_given:
            self._steps.recorded_steps.may_renumber = False
