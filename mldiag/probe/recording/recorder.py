"""Creates and closes the parts that record one experiment in one process."""

from __future__ import annotations

import atexit
import contextlib
import functools
from typing import Mapping

from mldiag.probe.capture.scheduler import CaptureScheduler
from mldiag.probe.recording.context import RecordingContext
from mldiag.probe.recording.detection import Detection
from mldiag.probe.recording.device_timing import DeviceTimer
from mldiag.probe.recording.metric_writer import MetricWriter
from mldiag.probe.recording.script_loop import ScriptLoop
from mldiag.probe.recording.step_tracker import StepTracker
from mldiag.probe.sampling.training import TrainingSampler
from mldiag.probe.stacks.dumps import StackDumps


class Recorder:
    """A process's connection to its run. Its rows are labelled with the id ``block``.

    ``sibling`` is another experiment's recorder, with which it shares what a process has only once.
    """

    def __init__(self, spool: str, block: str | None = None, sibling: Recorder | None = None) -> None:
        context = RecordingContext(spool, block, sibling.context if sibling else None)
        self.context: RecordingContext = context
        self.job, self.clock, self.guarded = context.job, context.clock, context.guarded
        self._dumps: StackDumps | None = sibling._dumps if sibling else None
        if not sibling and self.job["settings"].get("crash_stacks"):
            with contextlib.suppress(OSError):
                self._dumps = StackDumps.of(spool)
        self._device: DeviceTimer = DeviceTimer(context, sibling._device.waiter if sibling else None)
        self.steps = StepTracker(context, self._device, CaptureScheduler(context, self._dumps))
        self.metrics = MetricWriter(context, self._device, self.steps)
        self.detection = Detection(context, self.steps, self.metrics)
        self.metrics.call_steps.name_source = self.detection.steps_come_from
        self.script_loop = ScriptLoop(self.steps, self.detection)
        self.steps.captures.apply_settings()
        self._prepare_sampling()
        atexit.register(self.settle)

    def _prepare_sampling(self) -> None:
        self._sampler = TrainingSampler(self.context, self._device, self.steps.is_capturing)
        if self.job["settings"].get("sample_stacks"):
            self.clock.on_stack_saved = functools.partial(self.guarded, self._sampler.follow)

    def continue_in_child(self) -> None:
        """Gives a fork segments and threads of its own. If its parent trains, the fork times no steps."""
        self._device.continue_in_child()
        self.context.writer.continue_in_child()
        if self.clock.next:
            self.clock.timed = False
        self.steps.recorded_steps.leave_counting_to_parent()
        parent_captures = self.steps.captures
        self.steps.captures = CaptureScheduler(self.context, self._dumps)
        self.steps.captures.continue_in_child(parent_captures)
        self._prepare_sampling()

    def apply_settings(self, settings: Mapping[str, str]) -> Mapping[str, str]:
        """Applies and returns those of an ``mldiag.run``'s settings that the wrapping task was not given."""
        settings = {key: value for key, value in settings.items() if key not in self.job["given"]}
        if settings:
            self.job["settings"].update(settings)
            self.steps.captures.apply_settings()
        return settings

    def settle(self) -> None:
        """Finishes the capture, the step and the device values under way. It may be called again."""
        self.guarded(self._sampler.stop)
        self.guarded(self.steps.captures.flush)
        self.steps.end_step(timed=False)  # its time would include all that the script did after its loop
        self._device.waiter.flush()

    def close(self) -> None:
        self.settle()
        self.release()
        if self._dumps:
            self._dumps.close()

    def release(self) -> None:
        """Closes what this recorder does not share with its siblings."""
        self.guarded(self._sampler.stop)
        self.steps.captures.close()
        atexit.unregister(self.settle)
        if not self.context.is_described:
            self.guarded(self.context.describe_process)
        self.context.writer.close()
