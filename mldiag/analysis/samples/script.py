"""What is known of the user's script: which code is theirs, where it loops, and which lines run the model."""

from __future__ import annotations

import collections
from collections.abc import Sequence

from mldiag.analysis.samples import libraries
from mldiag.analysis.samples.libraries import Call
from mldiag.analysis.samples.source import function_at, loop_around, statement_at
from mldiag.analysis.samples.statements import Statement

# A trainer calls these for the loss.
STEP_METHODS = ("training_step", "train_step", "compute_loss")
GRADIENT_CALLS = {"backward", "gradient", "grad", "value_and_grad"}

_MOST_LOOPS, _MOST_FUNCTIONS = 8, 10_000


class Script:
    """Learns from the samples of one rank."""

    def __init__(self) -> None:
        self.has_forward = False  # whether a framework's frames show where the model begins
        self.has_model = False  # whether a framework or a device is known to do the training
        self._loops: collections.deque[Sequence[Call]] = collections.deque(maxlen=_MOST_LOOPS)
        self._own_package: str | None = None
        self._model_lines: dict[tuple[str, str], set[int]] = {}
        self._model_attributes: set[str] = set()  # that the model's statements read, in any function

    def add_loop(self, stack: Sequence[Call]) -> None:
        """Notes the stack at the end of a step."""
        self._own_package = libraries.own_package(stack)
        if stack not in self._loops:
            self._loops.append(stack)

    def add_model_call(self, stack: Sequence[Call]) -> None:
        if len(self._model_lines) < _MOST_FUNCTIONS:
            for call in filter(self.is_users, stack):
                lines = self._model_lines.setdefault(call.scope, set())
                if call.line not in lines and (function := function_at(call)):
                    lines.add(call.line)
                    model = self.model_statements(call)
                    reads = (name for each in (*model, *function.feeding(model)) for name in each.reads)
                    self._model_attributes.update(name for name in reads if name.startswith("."))
                lines.add(call.line)

    def model_statements(self, call: Call, is_called_by_model: bool = False) -> list[Statement]:
        """Returns the statements of a call's function that run the model, or hand on its loss."""
        function, lines = function_at(call), self.model_lines(call)
        statements = function.statements if function else []
        trains = any(each.calls & GRADIENT_CALLS for each in statements)
        returns_loss = not trains and (is_called_by_model or call.function in STEP_METHODS)
        return [
            each
            for each in statements
            if lines.intersection(each.lines)
            or each.calls & GRADIENT_CALLS
            or (each.returns and returns_loss)
        ]

    def feeds_model(self, calls: Sequence[Call], model: Sequence[Statement]) -> bool:
        """Whether the first call's result reaches ``model``, or any call's an attribute that it reads."""
        for call in calls:
            if (function := function_at(call)) is None:
                continue
            setting = [each for each in function.statements if each.writes & self._model_attributes]
            statement = statement_at(call)
            if statement in setting or statement in function.feeding(
                [*setting, *(model if call is calls[0] else ())]
            ):
                return True
            # A function that is there to set such an attribute may wait first, as for a file.
            if (
                call is not calls[0]
                and setting
                and statement
                and not statement.writes
                and not self.model_lines(call)
            ):
                return True
        return False

    def is_trained_on(self, call: Call) -> bool:
        """Whether a line's result reaches a gradient, or the line at which steps end."""
        function = function_at(call)
        ends = {each.line for loop in self._loops for each in loop if each.scope == call.scope}
        training = [
            each
            for each in (function.statements if function else ())
            if each.calls & GRADIENT_CALLS
            or (each.lines[0] in ends and self.model_lines(call).intersection(each.lines))
        ]
        return function is not None and statement_at(call) in function.feeding(training)

    def is_users(self, call: Call) -> bool:
        return libraries.package_of(call.file) in (None, self._own_package)

    def model_lines(self, call: Call) -> set[int]:
        """Returns the lines of a call's function that have led to the model."""
        return self._model_lines.get(call.scope, set())

    def ends_steps(self, call: Call) -> bool:
        """Whether a call is in one of the functions that are under way when a step ends."""
        return any(each.scope == call.scope for loop in self._loops for each in loop)

    def turning_point(self, stack: Sequence[Call]) -> int:
        """Returns the depth of the call at which a stack leaves that of a step's end."""
        return max([0, *(self._turning_point(stack, loop) for loop in self._loops)])

    def _turning_point(self, stack: Sequence[Call], loop: Sequence[Call]) -> int:
        for depth, (call, of_loop) in enumerate(zip(stack, loop, strict=False)):
            if call != of_loop:
                # The line that ends a step may call other functions too, as for its arguments.
                is_same_line = depth and call.scope != of_loop.scope and self.is_users(stack[depth - 1])
                return depth - 1 if is_same_line else depth
        return min(len(stack), len(loop)) - 1

    def is_loop_head(self, call: Call) -> bool:
        """Whether a call is made by the head of a loop in which steps end."""
        statement = statement_at(call)
        return bool(statement and statement.is_loop and not self.other_loop(call))

    def other_loop(self, call: Call) -> Statement | None:
        """Returns the head of the innermost loop around a call, unless steps end in that loop."""
        head = loop_around(call)
        ends = (each for loop in self._loops for each in loop if each.scope == call.scope)
        return None if head is None or any(each.line in head.block for each in ends) else head

    def goes_over_batches(self, call: Call) -> bool:
        """Whether a call is in a loop or a comprehension that makes no steps."""
        statement = statement_at(call)
        return bool((statement and statement.has_comprehension) or self.other_loop(call))

    def is_between_epochs(self, stack: Sequence[Call]) -> bool:
        """Whether a stack is outside the innermost of the user's loops around a step."""
        return not any(self._is_inside(stack, loop) for loop in self._loops)

    def _is_inside(self, stack: Sequence[Call], loop: Sequence[Call]) -> bool:
        for call in filter(self.is_users, reversed(loop)):
            if head := loop_around(call):
                return any(each.scope == call.scope and each.line in head.block for each in stack)
        return True
