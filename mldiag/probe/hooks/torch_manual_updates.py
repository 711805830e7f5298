"""Detects steps in a PyTorch loop that has no optimizer, and updates its weights by hand.

No hook can see such an update. So each backward pass looks whether the weights have changed since the one
before. Once that has shown which passes an update follows, a step ends with them.
"""

from __future__ import annotations

import sys
from typing import Any

from mldiag.model.step_parts import BACKWARD, FORWARD
from mldiag.probe.devices import activity, cuda
from mldiag.probe.hooks.library import ByExperiment, LibraryPatcher, script_place
from mldiag.probe.hooks.model_updates import Update
from mldiag.probe.hooks.torch_weights import WatchedWeights
from mldiag.probe.hooks.torch_wrapper import leave_idle, watched
from mldiag.probe.hooks.update_steps import update_done
from mldiag.probe.recording.clock import now
from mldiag.probe.recording.detection import Detection

LIBRARY = LibraryPatcher("PyTorch")
_SOURCE = "PyTorch's backward passes and manual updates"
_MOST_PLACES = 100


class _Place:
    """A place in the script that runs backward passes."""

    def __init__(self) -> None:
        self.weights = WatchedWeights()
        self.updates = {is_single: Update(id(self), _SOURCE, 1, is_single) for is_single in (False, True)}
        self.passes = 0  # since its last update
        self.expected: int | None = None  # passes to an update, with gradient accumulation more than one
        self.passes_before = 0  # that its last update had
        self.is_counted = False  # whether the update that is to come already counts as a step


class _ManualUpdates:
    """One experiment's backward passes."""

    def __init__(self) -> None:
        self.has_optimizer = self.has_counted = False
        self.is_in_pass = False  # one that the script runs
        self._places: dict[object, _Place] = {}
        self._last: _Place | None = None
        self._is_last_new = False  # whether no pass has begun since the last one ended
        self._ended_at = 0.0

    def pass_begins(self, detection: Detection) -> None:
        last, is_new, self._is_last_new = self._last, self._is_last_new, False
        if last is None or not is_new or not last.weights.changed(trusts_gradients=last.expected == 1):
            return
        if not last.is_counted:
            self._count(detection, last, self._ended_at)
        if last.expected is None or last.passes == last.passes_before:  # an epoch's last step may be short
            last.expected = last.passes
        last.passes_before, last.passes, last.is_counted = last.passes, 0, False

    def pass_ended(self, detection: Detection, callers: object, outputs: Any) -> None:
        place = self._places.get(callers)
        if place is None:
            if len(self._places) >= _MOST_PLACES:
                return
            place = self._places[callers] = _Place()
        if place.is_counted and place.expected == 1 and place is not self._last:
            # Another place's pass came before the gradients were cleared, which is what shows the update.
            place.passes, place.is_counted = 0, False
        place.passes += 1
        # The place may have gone on to another model. The search is slow, so it gets rarer as it fails.
        overdue = place.passes - (place.expected or 0)
        if overdue > 0 and not overdue & (overdue - 1) and place.weights.find(outputs) and place.is_counted:
            place.passes, place.is_counted = overdue, False
        place.weights.remember()
        self._last, self._is_last_new, self._ended_at = place, True, now()
        if place.passes == place.expected:
            place.is_counted = True
            self._count(detection, place, None)

    def _count(self, detection: Detection, place: _Place, ended_at: float | None) -> None:
        if not (self.has_counted or detection.has_steps):
            detection.forget_warm_up()  # the script's records of accumulated batches were taken for steps
        self.has_counted = True
        update = place.updates[place.weights.is_single]
        update_done(detection, "torch", update, place.weights.updated, None, ended_at)


_experiments: ByExperiment[_ManualUpdates] = ByExperiment()


def _updates_of(detection: Detection) -> _ManualUpdates:
    return _experiments.get(id(detection)) or _experiments.add(detection, _ManualUpdates())


def optimizer_seen(detection: Detection) -> None:
    """Leaves the steps to the script's optimizers from now on."""
    updates = _updates_of(detection)
    updates.has_optimizer, updates.is_in_pass = True, False
    if not cuda.started:  # on a GPU, the passes still tell the parts of the device's work apart
        leave_idle(getattr(sys.modules["torch"].autograd, "_engine_run_backward", None))
    if updates.has_counted:
        detection.forget_warm_up()


def _pass_begins(detection: Detection) -> None:
    updates, torch = _experiments.get(id(detection)) or _updates_of(detection), sys.modules["torch"]
    if updates.has_optimizer or torch._C._current_graph_task_id() != -1:  # checkpointing nests its passes
        return
    # The compiler runs passes on tensors that hold nothing.
    updates.is_in_pass = detection.counts_updates and not getattr(torch.compiler, "is_compiling", bool)()
    if updates.is_in_pass:
        updates.pass_begins(detection)


def _pass_ended(detection: Detection, outputs: Any) -> None:
    updates = _experiments.get(id(detection))
    if updates and updates.is_in_pass and sys.modules["torch"]._C._current_graph_task_id() == -1:
        updates.pass_ended(detection, script_place(("torch.", "mldiag."), depth=5), outputs)


def _mark_end_of(_detection: Detection, part: str) -> None:
    if sys.modules["torch"]._C._current_graph_task_id() == -1:
        activity.mark_end_of(part)


def _enter() -> None:
    if cuda.started:
        LIBRARY.call(_mark_end_of, FORWARD)
    LIBRARY.call(_pass_begins)


def _leave(returned: bool, arguments: tuple[Any, ...], _keywords: dict[str, Any]) -> None:
    if cuda.started:
        LIBRARY.call(_mark_end_of, BACKWARD)
    if returned and arguments:
        LIBRARY.call(_pass_ended, arguments[0])


def _patch(torch: Any) -> None:
    autograd = torch.autograd
    if hasattr(autograd, "_engine_run_backward"):  # from 2.3; both public functions call it
        run = watched(autograd._engine_run_backward, _enter, _leave)
        autograd._engine_run_backward = autograd.graph._engine_run_backward = run
    else:
        autograd.backward = watched(autograd.backward, _enter, _leave)


PATCHES = {"torch": _patch}
