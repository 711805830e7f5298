"""Follows the gradients that a JAX loop takes in one call and applies in others, jitted or not."""

from __future__ import annotations

import threading
import weakref
from typing import Any, Hashable, Sequence

from mldiag.probe.devices import Fetch, cuda
from mldiag.probe.hooks.gradients import PendingGradients
from mldiag.probe.hooks.model_updates import Reference, Update, reference_to
from mldiag.probe.hooks.update_steps import steps_of, update_done
from mldiag.probe.recording.detection import Detection

_STEPS_TO_TRUST_THE_HOST = 100
_SOURCE = "JAX's gradient updates"
_MOST_FOLLOWED = 100


class _Gradient:
    """A gradient that has been taken. It has only weak references, so that no memory is held."""

    __slots__ = ("function", "model", "weights")

    def __init__(self, model: int, function: Hashable, weights: Sequence[Any]) -> None:
        self.model, self.function = model, function
        try:
            self.weights: list[Reference] = list(map(weakref.ref, weights))
        except TypeError:
            self.weights = list(map(reference_to, weights))

    @property
    def update(self) -> Update:
        return Update(self.model, _SOURCE, 1, len(self.weights) == 1, (self.model, self.function))


class _Thread(threading.local):
    """One thread's gradients. Trials in threads take theirs in any order."""

    def __init__(self) -> None:
        self.gradients = PendingGradients()
        self.watched = self.gradients.by_weight
        # By model: its gradient, and the weights' positions by id. Another array may get such an id.
        self.taken: dict[int, tuple[_Gradient, dict[int, int]]] = {}
        # The last gradient, until it is needed in ``gradients``. A jitted update never needs it there, and
        # adding hundreds of weights would slow each step.
        self.latest: _Gradient | None = None
        # By model: the weight that ended its last update. Watching only that one is much faster.
        self.ends_with: dict[int, int] = {}

    def add_latest(self) -> float | None:
        """Returns what ``PendingGradients.taken`` does."""
        gradient, self.latest = self.latest, None
        if gradient is None:
            return None
        weights, last = gradient.weights, self.ends_with.pop(gradient.model, None)
        chosen = range(len(weights)) if last is None or last >= len(weights) else (last,)
        positions = {id(weight): at for at in chosen if (weight := weights[at]()) is not None}
        missed_at = self.gradients.taken(gradient.model, positions)
        if gradient.model not in self.taken:
            self.taken = {model: each for model, each in self.taken.items() if model in self.gradients}
        self.taken[gradient.model] = gradient, positions
        return missed_at


thread = _Thread()
awaited = False  # whether any gradient has been left to a later call
followed: set[int] = set()  # the ids of new weights, while it is in doubt whether they are trained further


def taken(detection: Detection, model: int, function: Hashable, weights: Sequence[Any]) -> None:
    """Notes a gradient of ``function`` at the weights of ``model``."""
    global awaited
    awaited = True
    if thread.latest and thread.latest.model != model:
        thread.add_latest()
    thread.latest = _Gradient(model, function, weights)
    if thread.watched:
        earlier = thread.taken.get(model)
        if (missed_at := thread.add_latest()) and earlier:
            update_done(detection, "jax", earlier[0].update, None, None, missed_at)


def positions_among(inputs: Sequence[Any]) -> list[int]:
    """Returns the positions of the weights whose gradient has not been applied yet."""
    thread.add_latest()
    models = {model.key for model in thread.watched.values()}
    waiting = {id(each()) for model in models for each in thread.taken[model][0].weights}
    return [at for at, value in enumerate(inputs) if id(value) in waiting]


def applied() -> bool:
    """Notes that one call has updated all the weights. Returns whether any gradient was waiting for it."""
    was_waiting, thread.latest = thread.latest is not None, None
    if thread.watched:
        thread.gradients.clear()
        return True
    return was_waiting


def summed(detection: Detection, operands: Sequence[Any], result: Any) -> None:
    """Notes a sum or a difference outside any jitted function, which may be one weight's update."""
    if thread.latest:
        thread.add_latest()
    watched = thread.watched
    if not watched or len(operands) != 2:
        return
    weight, term = operands if id(operands[0]) in watched else operands[::-1]
    model = watched.get(identity := id(weight))
    if model is None:
        return
    gradient, positions = thread.taken[model.key]
    if gradient.weights[positions[identity]]() is not weight:
        return
    # A forward pass adds a bias to a whole batch. Once an update has begun, the slow check is left out.
    if not model.changed and getattr(weight, "shape", ()) != getattr(term, "shape", None):
        return
    if thread.gradients.changed(identity) is not None:
        thread.ends_with[model.key] = positions[identity]
        update_done(detection, "jax", gradient.update, lambda: ([weight], follow(result)), wait_for(result))


def follow(array: Any) -> Any:
    """Follows a new weight through the calls that the script may make before it trains it further."""
    if len(followed) >= _MOST_FOLLOWED:  # the script keeps its old weights
        followed.clear()
    if hasattr(array, "is_ready"):
        followed.add(id(array))
        weakref.finalize(array, followed.discard, id(array)).atexit = False
    return array


def processed(detection: Detection, arguments: Sequence[Any], result: Any) -> None:
    """Notes a call that is no update, and may have been given a followed array."""
    for array in arguments:
        if id(array) in followed and steps_of(detection).models.was_processed(array, result):
            follow(result)


class _LastResult(threading.local):
    """The result that timed a thread's last step, and for how many steps each was ready by the next."""

    array: Any = None  # a function that returns it, such as a weak reference
    ready_in_a_row = 0


_last = _LastResult()


def wait_for(array: Any) -> Fetch | None:
    """Returns a function that waits on another thread until ``array`` is computed.

    It returns None while the device keeps up with the loop. The host's times are then true, and waking that
    thread would be half of what a step costs.
    """
    previous = _last.array and _last.array()
    # A script drops the loss once it has read it. Keeping one number alive costs it no memory.
    _last.array = None if array is None else weakref.ref(array) if array.shape else lambda: array
    is_ready = hasattr(previous, "is_ready") and not previous.is_deleted() and previous.is_ready()
    _last.ready_in_a_row = _last.ready_in_a_row + 1 if is_ready else 0
    if _last.ready_in_a_row > _STEPS_TO_TRUST_THE_HOST:
        return None

    def wait() -> list[float]:
        cuda.allow_waits_during_graph_capture()
        array.block_until_ready()
        return []

    return None if array is None else wait
