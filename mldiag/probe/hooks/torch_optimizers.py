"""Detects steps from PyTorch's optimizers.

PyTorch's step hooks are not used: they run inside its profiler range, where a capture cannot start or stop.
"""

from __future__ import annotations

import gc
import itertools
import sys
import threading
import types
import weakref
from typing import Any

from mldiag.model.step_parts import OPTIMIZER
from mldiag.probe import process
from mldiag.probe.devices import activity, cuda
from mldiag.probe.hooks.library import LibraryPatcher
from mldiag.probe.hooks.torch_manual_updates import optimizer_seen
from mldiag.probe.hooks.torch_wrapper import is_watched, watched
from mldiag.probe.hooks.updates import ParameterGroups, UpdateCounter
from mldiag.probe.process import seen_training_with
from mldiag.probe.recording.detection import Detection

LIBRARY = LibraryPatcher("PyTorch")
_SOURCE = "PyTorch's optimizer updates"
_STATES_READ = 16  # a parameter without a gradient falls behind in its count


class _StepNesting(threading.local):
    """How many ``step`` calls a thread is inside."""

    depth = 0


class _ExperimentUpdates:
    """The updates of one experiment. Trials in threads step their optimizers in any order."""

    def __init__(self) -> None:
        self.updates = UpdateCounter()
        self.inner: set[int] = set()  # optimizers that stepped beneath the one that is stepping
        self.unreported = 0


class _OptimizerWatcher:
    """Turns the ``step`` calls of all optimizers into updates of the model."""

    def __init__(self) -> None:
        self.nesting = _StepNesting()  # a subclass, a wrapper or a GradScaler calls the step beneath it
        self._counts: weakref.WeakKeyDictionary[Detection, _ExperimentUpdates] = weakref.WeakKeyDictionary()
        self._groups: weakref.WeakKeyDictionary[Any, ParameterGroups] = weakref.WeakKeyDictionary()
        self._watches_backward = self._has_groups = False
        self._alone: tuple[Detection, int] | None = None  # an optimizer whose every step is one update

    def _count(self, detection: Detection) -> _ExperimentUpdates:
        count = self._counts.get(detection)
        if count is None:
            optimizer_seen(detection)
            count = self._counts.setdefault(detection, _ExperimentUpdates())
        return count

    def expect(self, detection: Detection, optimizer: Any) -> None:
        key, updates, self._alone = id(optimizer), self._count(detection).updates, None
        updates.created(key)
        weakref.finalize(optimizer, updates.forget, key).atexit = False

    def created(self, detection: Detection, optimizer: Any) -> None:
        self.expect(detection, optimizer)
        if detection.loop is None:
            seen_training_with("torch")
        self.groups_changed(detection, optimizer)
        detection.optimizer_created(_updates_made(optimizer) if detection.awaits_first_update else 0)

    def groups_changed(self, _detection: Detection, optimizer: Any) -> None:
        self._alone = None
        if len(groups := _groups_of(optimizer)) > 1:
            self._has_groups = True
            self._groups.setdefault(optimizer, ParameterGroups()).count = len(groups)

    def stepped(self, detection: Detection, optimizer: Any) -> None:
        groups = self._groups.get(optimizer) if self._has_groups else None
        is_alone = self._alone == (detection, id(optimizer)) and process.seen_training == "torch"
        is_whole = groups is None or len(optimizer.param_groups) >= groups.count
        # The usual case. After a step's work the caches are cold, and each call counts.
        if is_alone and is_whole and not self.nesting.depth and not _in_backward():
            detection.updates_done(1, _SOURCE)
            return
        self._alone = None
        if detection.loop is None:
            seen_training_with("torch")
        if not detection.counts_updates:
            return
        count = self._count(detection)
        if self.nesting.depth:
            count.inner.add(id(optimizer))
            return
        while count.inner:
            if (key := count.inner.pop()) != id(optimizer):
                count.updates.forget(key)
        for _ in range(groups.stepped(_groups_of(optimizer)) if groups else 1):
            count.unreported += count.updates.stepped(id(optimizer))
        if not _in_backward():
            self.report(detection)
            if count.updates.has_only(id(optimizer)) and (groups is None or groups.is_between_steps):
                self._alone = detection, id(optimizer)
        elif not self._watches_backward:
            # The autograd engine calls this inside its own ranges, and for a GPU on another thread.
            self._watches_backward = True
            autograd = sys.modules["torch.autograd"]
            autograd.backward = watched(autograd.backward, _report_updates, _report_updates)  # type: ignore[attr-defined]

    def report(self, detection: Detection) -> None:
        count = self._count(detection)
        if count.unreported and not _in_backward():
            done, count.unreported = count.unreported, 0
            detection.updates_done(done, _SOURCE)


_watcher = _OptimizerWatcher()


def _groups_of(optimizer: Any) -> list[int]:
    return [id(group["params"][0]) for group in getattr(optimizer, "param_groups", ()) if group["params"]]


def _updates_made(optimizer: Any) -> int:
    """Reads the step count that optimizers such as Adam keep. This runs on restoring, outside the loop."""
    states = itertools.islice(getattr(optimizer, "state", {}).values(), _STATES_READ)
    counts = [state.get("step", 0) for state in states if isinstance(state, dict)]
    return max((int(count) for count in counts if _is_readable(count)), default=0)


def _is_readable(count: Any) -> bool:
    if type(count) is sys.modules["torch"].Tensor:
        return count.numel() == 1 and count.device.type in ("cpu", "cuda")
    return type(count) in (int, float)


def _in_backward() -> bool:
    return bool(sys.modules["torch"]._C._current_graph_task_id() != -1)


def _mark_end(_detection: Detection) -> None:
    activity.mark_end_of(OPTIMIZER)


def _enter_step() -> None:
    _watcher.nesting.depth += 1


def _leave_step(returned: bool, arguments: tuple[Any, ...], _keywords: dict[str, Any]) -> None:
    _watcher.nesting.depth -= 1
    if cuda.started and not _watcher.nesting.depth and not _in_backward():
        LIBRARY.call(_mark_end)
    if returned:
        LIBRARY.call(_watcher.stepped, *arguments[:1])


def _leave_scaled_step(returned: bool, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
    """Counts a step even if the scaler skips it, which it may do on some ranks only."""
    _leave_step(returned, arguments[1:] or (keywords.get("optimizer"),), keywords)


def _report_updates(*_: object) -> None:
    LIBRARY.call(_watcher.report)


def _leave_creation(returned: bool, arguments: tuple[Any, ...], _keywords: dict[str, Any]) -> None:
    if returned:
        LIBRARY.patch(_watch_class, type(arguments[0]))
        LIBRARY.call(_watcher.created, arguments[0])


def _leave_adding_group(returned: bool, arguments: tuple[Any, ...], _keywords: dict[str, Any]) -> None:
    if returned:
        LIBRARY.call(_watcher.groups_changed, arguments[0])


def _watch_class(kind: Any) -> None:
    if not is_watched(kind.step):
        kind.step = watched(kind.step, _enter_step, _leave_step)


def _watch_classes_in_use(base: Any) -> None:
    """Wraps the optimizers that the script made before the run started."""
    for kind in base.__subclasses__():
        real = vars(kind).get("step")
        if getattr(real, "hooked", False) and not is_watched(real):
            # A learning-rate scheduler keeps the function in a closure, and never asks the class again.
            holders = gc.get_referrers(real, kind)
            _watch_class(kind)
            for holder in holders:
                if type(holder) is kind:
                    LIBRARY.call(_watcher.expect, holder)
                elif type(holder) is types.CellType and holder.cell_contents is real:
                    holder.cell_contents = kind.step
        _watch_classes_in_use(kind)


def _patch_torch(torch: Any) -> None:
    base = torch.optim.Optimizer
    base._patch_step_function = watched(base._patch_step_function, None, _leave_creation)
    base.add_param_group = watched(base.add_param_group, None, _leave_adding_group)
    _watch_classes_in_use(base)
    scaler = getattr(torch.amp, "GradScaler", None) or torch.cuda.amp.GradScaler  # from 2.3
    scaler.step = watched(scaler.step, _enter_step, _leave_scaled_step)


def _patch_compiler(eval_frame: Any) -> None:
    # After a graph break in the step, the compiler would take the wrapper for a function to compile.
    eval_frame.skip_code(watched(_enter_step, None, _enter_step).__code__)


def _patch_deepspeed(module: Any) -> None:
    # One update, however many pieces ZeRO steps, and also when it skips one for an overflow.
    engine = module.DeepSpeedEngine
    engine._take_model_step = watched(engine._take_model_step, _enter_step, _leave_step)


PATCHES = {
    "torch": _patch_torch,
    "torch._dynamo.eval_frame": _patch_compiler,
    "deepspeed.runtime.engine": _patch_deepspeed,
}
