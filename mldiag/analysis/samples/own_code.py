"""Classifies a sample in the user's own code, by how the result of its statement is used.

What the training loop iterates over is input, and so is what it computes first and gives to the model. What
it computes later and gives to the model is the model's own work. What the model never uses is Python.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from mldiag.analysis.samples.libraries import Call
from mldiag.analysis.samples.script import Script
from mldiag.analysis.samples.source import function_at, loop_around, statement_at
from mldiag.model.names import words_of
from mldiag.model.step_parts import CHECKPOINT, COMPUTE, EVALUATION, FORWARD, INPUT, OPTIMIZER, PYTHON

# A trainer calls these for the loss.
STEP_METHODS = ("training_step", "train_step", "compute_loss")

_GRADIENT_CALLS = {"backward", "gradient"}
_WORDS = {
    CHECKPOINT: re.compile(r"\b(?:checkpoint(?:s|ing)?|ckpt|save|saving|snapshot)\b"),
    EVALUATION: re.compile(r"\b(?:eval|evaluat\w+|val|valid|validat\w+|test|testing)\b"),
    INPUT: re.compile(
        r"\b(?:(?:mini)?batch(?:es)?|data(?:set)?|load(?:er|ing)?|read|fetch|augment|decode)\b"
    ),
}


def part_named_by(names: Iterable[str], *among: str) -> str | None:
    """Returns the first of these parts that a word in any of the names stands for."""
    words = " ".join(map(words_of, names))
    return next((part for part in among if _WORDS[part].search(words)), None)


def part_of_own_code(script: Script, calls: Sequence[Call], is_plain: bool) -> str:
    """Classifies the user's ``calls``, from the line at which the stack leaves that of a step's end.

    ``is_plain`` says that the sample was of a sleep, or of Python without any of a framework's operations.
    """
    call, *inner = calls
    function, model_lines = function_at(call), script.model_lines(call)
    statement, is_step_method = statement_at(call), call.function in STEP_METHODS
    is_called_input = bool(part_named_by((each.function for each in inner[:1]), INPUT))
    if function is None or statement is None:
        is_model = call.line in model_lines or is_step_method or not script.has_model
        return INPUT if is_called_input else COMPUTE if is_model else PYTHON
    model = [
        each
        for each in function.statements
        if model_lines.intersection(each.lines)
        or each.calls & _GRADIENT_CALLS
        or (each.returns and is_step_method)
    ]
    computing = FORWARD if any(each.calls & _GRADIENT_CALLS for each in model) else COMPUTE
    if script.is_loop_head(call) or (inner and _feeds_loop_on_one_line(script, call, inner[0])):
        return INPUT
    if "grad" in statement.attributes and not inner:
        return OPTIMIZER
    if statement in model:
        if inner and script.model_lines(inner[0]):
            return _part_inside_model_call(script, inner, computing)
        is_argument = inner and script.has_forward and inner[0].function in statement.argument_calls
        return INPUT if is_called_input or is_argument or (inner and "next" in statement.calls) else computing
    if "next" in statement.calls:
        return INPUT
    if not model:
        return PYTHON if script.has_model else INPUT if is_called_input else COMPUTE
    if statement not in function.feeding(model):
        return PYTHON
    loop = loop_around(call)
    follows = any(each.lines[0] < call.line and (not loop or each.lines[0] in loop.block) for each in model)
    is_input = script.has_forward or is_plain or part_named_by((*statement.calls, *statement.writes), INPUT)
    return INPUT if is_input and not follows else computing


def _feeds_loop_on_one_line(script: Script, call: Call, callee: Call) -> bool:
    """Recognizes the iterator of a loop whose head and body share a line."""
    head, called = loop_around(call), function_at(callee)
    is_iterator = callee.function == "__next__" or bool(called and called.is_generator)
    return bool(head and call.line in head.lines and is_iterator and not script.other_loop(call))


def _part_inside_model_call(script: Script, calls: Sequence[Call], computing: str) -> str:
    """Classifies a line of a function that runs the model, such as one that returns the loss."""
    function = function_at(calls[0])
    statement = statement_at(calls[0])
    if function is None or statement is None:
        return computing
    lines = script.model_lines(calls[0])
    model = [each for each in function.statements if each.returns or lines.intersection(each.lines)]
    return computing if statement in model or statement in function.feeding(model) else PYTHON
