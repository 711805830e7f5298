"""A process's connection to its run. None of its methods raises an error of its own."""

from __future__ import annotations

import atexit
import contextlib
import functools
import json
import operator
import os
import struct
from _thread import get_ident
from time import monotonic
from typing import Any, Callable, Mapping, Sequence, TypeVar
from zlib import crc32

from mldiag.model.names import (
    DETECTED,
    DETECTED_TIMING,
    DEVICE_STEP_TIME,
    INPUT_WAIT,
    PHASE_PREFIX,
    SPENT,
    TIMING,
    USER,
)
from mldiag.model.schedule import MAX_STEP
from mldiag.model.secrets import Masker
from mldiag.model.states import describe_error
from mldiag.probe.capture import phase_marks
from mldiag.probe.capture.scheduler import CaptureScheduler
from mldiag.probe.devices import Fetch, cuda
from mldiag.probe.process import current_rank, describe_process
from mldiag.probe.recording.clock import EPOCH, DeviceTimer, Moment, StepClock, now
from mldiag.probe.recording.corrections import Corrections
from mldiag.probe.recording.detection import Detection
from mldiag.probe.recording.loop_position import current_place
from mldiag.probe.recording.nested import flatten, is_nested
from mldiag.probe.recording.recorded_steps import RecordedSteps
from mldiag.probe.recording.script_loop import ScriptLoop
from mldiag.probe.recording.spool import CHECKSUM, JOB_FILE, NO_STEP_TIME, SpoolWriter
from mldiag.probe.recording.value_waiter import Waiter
from mldiag.probe.recording.values import HOST_TYPES, SortedValues
from mldiag.probe.safety import raised_by_signal_handler
from mldiag.probe.stacks.dumps import Dumps
from mldiag.probe.startup import environment_watch

_MAX_WARNINGS = 20
_SHORTEST_SPAN = 1e-4
_PLACE_SECONDS = 1.0  # how often the place of the training loop is noted
_MIN_STEP = -MAX_STEP
_all_on_host = HOST_TYPES.issuperset
_pack_checksum = CHECKSUM.pack

Result = TypeVar("Result")


def _read_job(spool: str) -> Any:
    with open(os.path.join(spool, JOB_FILE), "rb") as file:
        return json.load(file)


class Recorder:
    def __init__(self, spool: str, block: str | None = None, beside: Recorder | None = None) -> None:
        """Rows bear ``block``. ``beside`` is another experiment's recorder, with what a process has once."""
        self.job: dict[str, Any] = beside.job if beside else _read_job(spool)
        self.spool = spool
        self.clock = StepClock()
        self.corrections = Corrections(self._write_correction)
        self.recorded_steps = RecordedSteps(self.clock, self.corrections, self)
        self.detection = Detection(self)
        self.has_own_loop = False  # whether the script has called ``mldiag.steps`` or ``mldiag.step``
        self.script_loop = ScriptLoop(self)
        self._place_at = 0.0
        self._timed_on_device: object = None  # the last step that a device value times, and its origin
        self._warned: set[str] = set()
        self._names: set[str] = set()
        self._described: bool = False
        self._dumps: Dumps | None = None
        if beside:
            self._dumps, self._warned, self._described = beside._dumps, beside._warned, beside._described
            beside._described = True  # this one will do it
        elif self.job["settings"].get("crash_stacks"):
            with contextlib.suppress(OSError):
                self._dumps = Dumps(spool)
        self._start_in_this_process(block, beside._waiter if beside else None)
        self.captures.follow()
        atexit.register(self.settle)

    def _start_in_this_process(self, block: str | None, waiter: Waiter | None = None) -> None:
        self._writer: SpoolWriter = SpoolWriter(self.spool, current_rank, block)
        self._waiter: Waiter = waiter or Waiter(self.warn)
        self._device_timer = DeviceTimer()
        self.captures: CaptureScheduler = CaptureScheduler(
            self.spool, self.job, self.clock, self._writer, self.guarded, self._dumps, self.spent
        )

    def continue_in_child(self) -> None:
        """A fork writes segments of its own. If its parent is the one that trains, it times no steps."""
        parent_captures = self.captures
        self._waiter.forget()
        self._writer.close()
        if self.clock.next:
            self.clock.timed = False
        self.recorded_steps.leave_counting_to_parent()
        self._start_in_this_process(self._writer.block)
        self.captures.continue_in_child(parent_captures)

    def record(self, values: Any, step: Any) -> None:
        at = monotonic() + EPOCH
        clock, recorded_steps, seconds = self.clock, self.recorded_steps, None
        if type(values) is not dict and (values := self.guarded(self._as_dict, values)) is None:
            return
        may_count = step is None and recorded_steps.watches_all
        if step is not None and (type(step) is not int or not _MIN_STEP < step < MAX_STEP):
            whole = self.whole_step(step)
            if isinstance(step, float) and self.guarded(recorded_steps.counts_in_fractions, values, step):
                whole, may_count = None, recorded_steps.watches_all
            step = whole
        has_step = step is not None
        on_host = False
        try:
            for number in values.values():  # with cold caches, this is quicker than map and a set's method
                if type(number) is not float:
                    on_host = _all_on_host(map(type, values.values()))
                    break
            else:
                on_host = True
            if not on_host and is_nested(values):  # now, because the names tell what kind of series it is
                values, refused = flatten(values)
                self._warn_of(refused)
            if has_step:
                seconds = recorded_steps.with_step(values, step, at)
            elif may_count:
                step, seconds = recorded_steps.without_step(values, at)
            else:
                step = clock.step
        except Exception as error:
            self._failed(error)
            step = step if has_step else clock.step
        # The step's time shares the values' row, if that has the counter's step and the right group.
        shares_row = seconds is not None and step == clock.step and not self.has_own_loop
        step_time = seconds if shares_row and seconds is not None else NO_STEP_TIME
        written = False
        # The tuned path: host numbers whose names this segment has seen.
        segment, numbers = self._writer.segment, values.values()
        try:
            if on_host:
                body = segment.packers[tuple(values)](step, at, step_time, *numbers)
                segment.write(body + _pack_checksum(crc32(body)))
                written = True
        except (KeyError, ValueError, OverflowError, RuntimeError, struct.error) as error:
            if raised_by_signal_handler(error):
                raise
        if not written:
            self.guarded(self._write, values, step, at, step_time, has_step)
        if seconds is not None:
            captures, step = self.captures, clock.step
            if not shares_row and seconds != NO_STEP_TIME:
                self.guarded(
                    self._writer.row, USER if self.has_own_loop else DETECTED, (), (step, at, seconds)
                )
            if at >= self._place_at:
                self._note_place(at)
            if at >= captures.judge_at:
                self.guarded(captures.judge_speed, step)
            if step + 1 >= captures.due:
                self.guarded(self._between_reported_steps, step)

    def _between_reported_steps(self, step: int) -> None:
        if step == self.clock.step:
            self.captures.step_ended(step)
            self.captures.step_begins(step + 1)

    def _as_dict(self, values: Any) -> dict[Any, Any] | None:
        if hasattr(values, "items"):
            return dict(values.items())
        self.warn("record", "record takes a mapping of names to numbers, or a name and a number")
        return None

    def _write(self, values: Any, step: int, at: float, step_time: float, has_step: bool) -> None:
        found, recorded_steps = SortedValues(values, self._names), self.recorded_steps
        if self.corrections.is_movable:
            self.corrections.saw(_names_in(found), not (has_step or recorded_steps.gives_numbers))
        if not (has_step or found.known or found.pending):
            recorded_steps.forget(values)
        ends_step = step == self.clock.step or not (has_step and recorded_steps.is_evaluation)
        self._write_sorted(USER, found, step, at, step_time, ends_step)
        self._warn_of(found.refused)

    def _warn_of(self, refused: Mapping[str, str]) -> None:
        for name, reason in refused.items():
            self.warn(f"metric {name}", f"the metric {name!r} is not recorded: {reason}")

    def record_detected(self, values: Mapping[str, Any], step: int, lasting: bool) -> None:
        """A framework's logs may hold text and vectors. The script never asked us to keep those."""
        self.guarded(self._write_detected, values, step, lasting)

    def _write_detected(self, values: Mapping[str, Any], step: int, lasting: bool) -> None:
        found, clock = SortedValues(values, self._names, lasting), self.clock
        if not clock.has_stepped:
            self.corrections.saw(_names_in(found), not step)
        self._write_sorted(
            DETECTED, found, step, now(), NO_STEP_TIME, self.detection.counts and step == clock.step
        )

    def _write_sorted(
        self, group: str, found: SortedValues, step: int, at: float, step_time: float, ends_step: bool
    ) -> None:
        """``ends_step`` says that the current step is over once these values are computed."""
        if found.known:
            self._writer.row(group, tuple(found.known), (step, at, step_time, *found.known.values()))
        elif step_time != NO_STEP_TIME:
            self._writer.row(DETECTED, (), (step, at, step_time))
        if found.from_device:
            timing_group = TIMING if self.has_own_loop else DETECTED_TIMING
            timing = (timing_group, self.clock.moment()) if ends_step and self.clock.timed else None
            if timing:
                self._timed_on_device = timing[1][:2]
            finish = functools.partial(self.guarded, self._write_computed, group, found, step, at, timing)
            if not found.pending and self._waiter.idle:
                finish()
            else:
                self._waiter.submit(finish)
        if not self._described:
            self._describe()

    def _write_computed(
        self, group: str, found: SortedValues, step: int, at: float, timing: tuple[str, Moment] | None
    ) -> None:
        for names, fetch in found.pending:
            try:
                numbers = fetch()
            except Exception as error:  # the call's other values may still be good
                self._warn_of(dict.fromkeys(names, str(error).partition("\n")[0]))
                timing = None
            else:
                self._writer.row(group, names, (step, at, NO_STEP_TIME, *numbers))
        if timing:
            self._write_device_time(*timing)

    def _write_device_time(self, group: str, moment: Moment, wait: Fetch | None = None) -> None:
        if wait:
            wait()
        at = now()
        seconds = self._device_timer.computed(moment, at)
        if seconds is not None:
            self._writer.row(group, (DEVICE_STEP_TIME,), (moment.step, at, NO_STEP_TIME, seconds))

    def _time_on_gpu(self) -> None:
        """The host may be many steps ahead of the GPU, also in a script that records no value from there."""
        moment = self.clock.moment()
        if moment[:2] != self._timed_on_device and (wait := cuda.mark_progress()):
            group = TIMING if self.has_own_loop else DETECTED_TIMING
            self._waiter.submit(functools.partial(self.guarded, self._write_device_time, group, moment, wait))

    def _write_correction(self, group: str, names: tuple[str, ...], fields: Sequence[float]) -> None:
        if self.clock.timed:
            self.guarded(self._writer.row, group, names, fields)

    def explain_steps(self, text: str | None) -> None:
        if self.clock.timed:
            self.guarded(self.note, {"kind": "step_note", "text": text})

    @property
    def is_capturing(self) -> bool:
        return self.captures.is_capturing

    def counter_was_renumbered(self) -> None:
        """The step that is under way may now be the first of a window."""
        clock = self.clock
        step = clock.step if clock.open else clock.next
        if not self.is_capturing and step >= self.captures.due:
            self.guarded(self.captures.step_begins, step)

    def counter_went_back(self) -> None:
        self.guarded(self.captures.take_back)

    def begin_step(self, step: int) -> None:
        self.clock.begin(step)
        if step >= self.captures.due:
            self.guarded(self.captures.step_begins, step)

    def end_step(self, timed: bool = True) -> None:
        clock = self.clock
        if clock.open:
            at = monotonic() + EPOCH
            seconds = clock.end(at)
            if not timed and clock.timed:
                self.guarded(self.note, {"kind": "untimed_step", "step": clock.step, "time": at})
            self.step_done(USER, clock.step, at, seconds if timed else NO_STEP_TIME)

    def step_done(self, group: str, step: int, at: float, seconds: float) -> None:
        if seconds != NO_STEP_TIME:
            segment = self._writer.segment
            try:  # tuned like ``record``: after a step's wait the caches are cold, and each call counts
                body = segment.packers[() if group == USER else ((group,), ())](step, at, seconds)
                segment.write(body + _pack_checksum(crc32(body)))
            except (KeyError, ValueError, struct.error) as error:
                if raised_by_signal_handler(error):
                    raise
                self.guarded(self._writer.row, group, (), (step, at, seconds))
            if at >= self._place_at:
                self._note_place(at)
        if cuda.started and self.clock.timed and (seconds != NO_STEP_TIME or group == DETECTED):
            self.guarded(self._time_on_gpu)
        captures = self.captures
        if step >= captures.due:
            self.guarded(captures.step_ended, step)
        if at >= captures.judge_at:
            self.guarded(captures.judge_speed, step)
        if not self._described:
            self.guarded(self._describe)

    def _note_place(self, at: float) -> None:
        self._place_at, self.clock.place = at + _PLACE_SECONDS, current_place()

    def spent(self, name: str, since: float) -> None:
        at = monotonic() + EPOCH
        if at - since >= _SHORTEST_SPAN:
            self.guarded(self._writer.row, SPENT, (name,), (self.clock.step, at, NO_STEP_TIME, at - since))

    def waited_for_input(self, since: float) -> None:
        """A wait costs nothing on another thread, or while the device still has earlier steps to run."""
        if self._waiter.idle and get_ident() == self.captures.training_thread:
            self.spent(INPUT_WAIT, max(since, self._device_timer.computed_at))

    def whole_step(self, step: Any) -> int | None:
        try:
            number = int(step) if isinstance(step, float) and step.is_integer() else operator.index(step)
            if _MIN_STEP < number < MAX_STEP:
                return number
        except Exception as error:
            if raised_by_signal_handler(error):
                raise
        self.warn(
            "step", f"a step is a whole number of 64 bits, not this {type(step).__name__}; it is ignored"
        )
        return None

    def begin_phase(self, name: str, group: str) -> Callable[[], None]:
        """Returns what ends it."""
        clock = self.clock
        self.guarded(phase_marks.mark, phase_marks.PHASE_BEGINS)
        clock.phases.append(name)
        return functools.partial(self._end_phase, name, group, now(), clock.next, clock.paused)

    def _end_phase(self, name: str, group: str, began_at: float, next_step: int, paused: float) -> None:
        self.guarded(phase_marks.mark, phase_marks.PHASE_ENDS)
        clock, at = self.clock, now()
        del clock.phases[-1:]
        if clock.next == next_step:  # a phase around whole steps is no pause between them
            clock.pause(began_at, clock.paused - paused)
        else:
            self.captures.phase_held_steps(name)
        self.corrections.saw([PHASE_PREFIX + name], not self.recorded_steps.gives_numbers)
        fields = (clock.step, at, NO_STEP_TIME, at - began_at)
        self.guarded(self._writer.row, group, (PHASE_PREFIX + name,), fields)

    def take_settings(self, settings: Mapping[str, str]) -> Mapping[str, str]:
        """Of a script's ``mldiag.run``. Returns those that count: what the wrapping task was given wins."""
        settings = {key: value for key, value in settings.items() if key not in self.job["given"]}
        if settings:
            self.job["settings"].update(settings)
            self.captures.follow()
        return settings

    def settle(self) -> None:
        """Finishes what is under way. Safe to call more than once."""
        self.guarded(self.captures.settle)
        self.end_step(timed=False)  # it would hold all that the script did after its loop
        self._waiter.settle()

    def close(self) -> None:
        self.settle()
        self.release()
        if self._dumps:
            self._dumps.close()

    def release(self) -> None:
        """Closes what is this recorder's own, while the process goes on with another."""
        self.captures.close()
        atexit.unregister(self.settle)
        if not self._described:
            self.guarded(self._describe)
        self._writer.close()

    def _describe(self) -> None:
        self._described = True
        facts, masker = describe_process(), self._masker({})
        self.note({"kind": "process", **facts, "flags": masker.data(facts["flags"])})

    def _masker(self, config: dict[str, Any]) -> Masker:
        """Knows the secrets that only this process does, from a .env file for one. So will the agent."""
        masker = Masker()
        masker.learn_environment(os.environ)
        masker.learn_config(config)
        environment_watch.masker.add(masker.values)
        self._writer.share_secrets(masker.values)
        return masker

    def note(self, note: dict[str, Any]) -> None:
        self._writer.note(note)

    def warn(self, about: str, text: str) -> None:
        """The agent prints it, once for all of the job's processes."""
        if about not in self._warned and len(self._warned) < _MAX_WARNINGS:
            self._warned.add(about)
            self.note({"kind": "warning", "about": about, "text": text, "time": now()})

    def guarded(self, action: Callable[..., Result], *arguments: Any) -> Result | None:
        try:
            return action(*arguments)
        except Exception as error:
            self._failed(error)
            return None

    def _failed(self, error: Exception) -> None:
        if raised_by_signal_handler(error):
            raise error
        self.warn(type(error).__name__, f"diagnostics met an error and go on: {describe_error(error)}")


def _names_in(found: SortedValues) -> list[str]:
    return [*found.known, *(name for names, _ in found.pending for name in names)]
