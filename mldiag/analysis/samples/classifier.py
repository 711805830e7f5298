"""Decides which part of a step the host was in when a stack was sampled."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from mldiag.analysis.samples import libraries
from mldiag.analysis.samples.libraries import Call, package_of
from mldiag.analysis.samples.own_code import part_named_by, part_of_own_code
from mldiag.analysis.samples.script import STEP_METHODS, Script
from mldiag.analysis.samples.source import function_at, statement_at
from mldiag.model import step_parts as parts
from mldiag.probe.recording.clock import TRAINING_PHASE

_WHOLE_ACTIVITIES = (libraries.PROFILING, parts.COMPILE, parts.CHECKPOINT, parts.EVALUATION)
_SAVING_CALLS = {"save", "savez", "savez_compressed", "save_file", "save_weights", "state_dict"}
_PICKLERS = {"pickle", "cloudpickle", "dill"}
_WAITING_CALLS = {"item", "cpu", "tolist", "numpy", "float", "synchronize", "block_until_ready", "device_get"}
_COPYING_CALLS = {"to", "cuda", "device_put"}
_UPDATE_HOOKS = {"torch_optimizers.py", "torch_manual_updates.py"}
_WHOLE_STEP_HOOKS = {
    *("jax_updates.py", "jax_old_pmap.py", "tensorflow_updates.py"),
    *("keras_fit.py", "lightning_trainer.py", "transformers_trainer.py"),
}


class Classifier:
    """Classifies one rank's samples. ``state`` and ``phase`` are as in the probe's ``Sample``."""

    def __init__(self) -> None:
        self.script = Script()
        self.is_distributed = False
        self._jitted: set[Call] = set()

    def learn(self, loop: Sequence[Call], jitted: Iterable[Call], stacks: Iterable[Sequence[Call]]) -> None:
        """Takes in samples before they are classified. ``loop`` is the stack at the end of a step."""
        script = self.script
        script.add_loop(loop)
        self._jitted.update(jitted)
        for stack in stacks:
            if self._library_part(stack) in (parts.FORWARD, parts.COMPUTE):
                script.add_model_call(stack)
                script.has_forward = script.has_model = True
        # A quick model may never be sampled, but the hook that ends the steps shows where it is called.
        hooks = {call.file.rpartition("/")[2] for call in loop if package_of(call.file) == libraries.PROBE}
        if hooks & (_WHOLE_STEP_HOOKS | _UPDATE_HOOKS):
            script.add_model_call(loop)
            script.has_forward, script.has_model = script.has_forward or bool(hooks & _WHOLE_STEP_HOOKS), True

    def part_of(self, stack: Sequence[Call], state: str | None, phase: str | None, is_busy: bool) -> str:
        """Returns the host's part. ``is_busy`` says that the device was computing meanwhile."""
        known = self._library_part(stack)
        if known in _WHOLE_ACTIVITIES:
            return known
        phases = [phase] if phase and not TRAINING_PHASE.search(phase) else []
        if named := part_named_by(phases, parts.CHECKPOINT, parts.EVALUATION, parts.INPUT):
            return named
        below = stack[self.script.turning_point(stack) :]
        own = [call for call in below if self.script.is_users(call)]
        waits = is_busy and package_of(stack[-1].file) in libraries.FRAMEWORKS
        if own and known is None and self._is_checkpoint(own):
            return parts.CHECKPOINT
        if own and self._is_evaluation(stack, below, known, waits):
            return parts.EVALUATION
        if known == parts.BACKWARD and state == "asleep" and self.is_distributed and not is_busy:
            return parts.COMMUNICATION  # other threads reduce the gradients
        self.script.has_model |= is_busy
        is_plain = self.script.has_model and self._runs_no_operation(stack, state)
        part = known or (part_of_own_code(self.script, own, is_plain) if own else parts.FRAMEWORK)
        return parts.PYTHON if is_plain and part in parts.MODEL_PARTS else part

    def reason_for_idle_device(self, stack: Sequence[Call], part: str) -> str:
        """Names the part for a sample in which a GPU or TPU has nothing to do."""
        if part in (*parts.MODEL_PARTS, parts.PYTHON) and (calls := self._calls_on_line(stack)):
            if calls & _WAITING_CALLS:
                return parts.SYNC
            if calls & _COPYING_CALLS:
                return parts.COPIES
        return parts.LAUNCH if part in parts.MODEL_PARTS else part

    def sleeps(self, stack: Sequence[Call]) -> bool:
        leaf = stack[-1]
        function = function_at(leaf) if self.script.is_users(leaf) else None
        return bool(function and any("sleep" in s.calls for s in function.statements if leaf.line in s.lines))

    def waits_for_device(self, stack: Sequence[Call]) -> bool:
        return bool(self._calls_on_line(stack) & (_WAITING_CALLS | _COPYING_CALLS))

    def _calls_on_line(self, stack: Sequence[Call]) -> frozenset[str]:
        """Returns what the user's innermost line calls, unless a library's frames tell more."""
        own = next(filter(self.script.is_users, reversed(stack)), None)
        statement = statement_at(own) if own and self._library_part(stack) is None else None
        return statement.calls if statement else frozenset()

    def _library_part(self, stack: Sequence[Call]) -> str | None:
        found: set[str | None] = {parts.COMPUTE} if stack and stack[-1] in self._jitted else set()
        own_calls = [call for call in stack if package_of(call.file) == libraries.PROBE]
        if own_calls and own_calls[-1].function == "steps":  # ``mldiag.steps`` is fetching the next item
            found.add(parts.INPUT)
        for call in stack:
            if call.function in (*STEP_METHODS, "closure"):  # an optimizer may call the rest of the step
                found.discard(parts.OPTIMIZER)
            if not self.script.is_users(call):
                found.add(libraries.part_of(call.file, call.function))
        return next((part for part in libraries.PRECEDENCE if part in found), None)

    def _runs_no_operation(self, stack: Sequence[Call], state: str | None) -> bool:
        """Whether the user's code slept, or kept the interpreter for longer than between two operations."""
        script = self.script
        leaf = next((call for call in reversed(stack) if package_of(call.file) != libraries.STANDARD), None)
        if leaf is None or not script.is_users(leaf):
            return False
        calls_model = leaf.line in script.model_lines(leaf) and script.ends_steps(leaf)
        if calls_model:  # the same line may also sleep, after a semicolon
            return state == "asleep" and self.sleeps(stack)
        return state == "python" or self.sleeps(stack)

    def _is_checkpoint(self, own: Sequence[Call]) -> bool:
        """Whether the calls save something now and then, or prepare to in a function that runs no model."""
        if any(map(self.script.model_lines, own[1:])) or not self._is_occasional(own):
            return False
        functions = (function_at(call) for call in own if not self.script.ends_steps(call))
        statements = [statement_at(own[-1]), *(s for each in functions if each for s in each.statements)]
        saves = any(each and (each.calls & _SAVING_CALLS or each.reads & _PICKLERS) for each in statements)
        return saves or bool(part_named_by(self._names(own), parts.CHECKPOINT))

    def _is_occasional(self, own: Sequence[Call]) -> bool:
        is_conditional = any(
            statement.around.is_conditional for call in own if (statement := statement_at(call))
        )
        return is_conditional or self.script.is_between_epochs(own) or not self.script.ends_steps(own[0])

    def _is_evaluation(
        self, stack: Sequence[Call], below: Sequence[Call], known: str | None, waits: bool
    ) -> bool:
        """Whether the model runs, or is about to, without being trained."""
        outside_model = itertools.takewhile(
            lambda call: not libraries.part_of(call.file, call.function), below
        )
        own = list(filter(self.script.is_users, outside_model))
        if not own or known in (parts.BACKWARD, parts.OPTIMIZER) or self.script.is_trained_on(own[0]):
            return False
        if not (known in (parts.FORWARD, parts.COMPUTE) or waits or self._is_near_model(own)):
            return False
        if part_named_by(self._names(own), parts.EVALUATION):
            return True
        statements = [statement for call in own if (statement := statement_at(call))]
        is_periodic = any(each.around.is_periodic for each in statements)
        if not statements or not (is_periodic or self.script.is_between_epochs(stack)):
            return False
        return any(each.around.without_gradients for each in statements) or any(
            map(self.script.goes_over_batches, own)
        )

    def _is_near_model(self, own: Sequence[Call]) -> bool:
        """Whether a function or an inner loop of these calls runs the model on another line."""
        first, *inner = own
        head, lines = self.script.other_loop(first), self.script.model_lines(first)
        return bool(head and lines.intersection(head.block)) or any(map(self.script.model_lines, inner))

    def _names(self, own: Sequence[Call]) -> list[str]:
        """Returns the functions' names, without those that also train, such as ``train_and_evaluate``."""
        return [call.function for call in own if not self.script.ends_steps(call)]
