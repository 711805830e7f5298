"""Numbers the steps of a script that counts them itself, with ``mldiag.steps`` or ``mldiag.step``."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mldiag.probe.recording.axes import Axis, Kind

if TYPE_CHECKING:
    from mldiag.probe.recording.recorder import Recorder


class ScriptLoop:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._clock = recorder, recorder.clock
        self._numbers: Axis | None = None  # those that the script gives ``mldiag.step``
        self._offset = 0  # from them to the counter's

    def enter(self, start: int | None, least: int) -> None:
        """A loop over ``mldiag.steps`` begins, at ``start`` or else at ``least`` or later."""
        recorder, clock = self._recorder, self._clock
        self._take_counter(max(0, least) if start is None else start, is_given=start is not None)
        recorder.end_step(timed=False)
        if clock.enter_loop(start, least):
            recorder.counter_went_back()
        recorder.corrections.training_begins_at(clock.next)

    def step(self, number: int | None) -> None:
        """Numbers that start again with each epoch carry the counter on."""
        recorder, clock, numbers = self._recorder, self._clock, self._numbers
        if not recorder.has_own_loop or recorder.recorded_steps.counts:
            self._take_counter(number or 0, is_given=number is not None)
            recorder.corrections.training_begins_at(clock.next if number is None else number)
        recorder.end_step()
        if number is not None and numbers is None:
            self._numbers, recorder.recorded_steps.may_renumber = Axis(Kind.OTHER, number, 0.0, clock), False
        elif number is not None and numbers is not None:
            if numbers.starts_again_at(number):
                self._offset = clock.next - number
            numbers.first, numbers.last = min(numbers.first, number), number
        recorder.begin_step(clock.next if number is None else number + self._offset)

    def _take_counter(self, first: int, is_given: bool) -> None:
        recorder = self._recorder
        recorder.recorded_steps.give_way(to_loop=True)
        if recorder.detection.counts:
            recorder.detection.give_way_to_loop(first, is_given)
        recorder.has_own_loop = True
        if is_given:
            recorder.recorded_steps.may_renumber = False
