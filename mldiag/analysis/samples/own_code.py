"""Classifies a sample in the user's own code, by how the result of its statement is used.

What the training loop iterates over is input, and so is what it computes first and gives to the model. What
it computes later and gives to the model is the model's own work. What the model never uses is Python.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

from mldiag.analysis.samples.libraries import Call
from mldiag.analysis.samples.script import GRADIENT_CALLS, Script
from mldiag.analysis.samples.source import function_at, loop_around, statement_at
from mldiag.model.names import words_of
from mldiag.model.step_parts import CHECKPOINT, COMPUTE, EVALUATION, FORWARD, INPUT, OPTIMIZER, PYTHON

_WORDS = {
    CHECKPOINT: re.compile(r"\b(?:checkpoint(?:s|ing)?|ckpt|save|saving|snapshot)\b"),
    EVALUATION: re.compile(r"\b(?:eval|evaluat\w+|val|valid|validat\w+|test|testing)\b"),
    INPUT: re.compile(r"\b(?:(?:mini)?batch(?:es)?|data(?:set)?|load(?:er|ing)?|read|fetch|augment|next)\b"),
}
_OF_THE_MODEL = re.compile(r"\b(?:train|fit|loss|forward|step|update|norm|process|run|predict|on)\b")


def part_named_by(names: Iterable[str], *among: str) -> str | None:
    """Returns the first of these parts that a word in any of the names stands for."""
    words = " ".join(map(words_of, names))
    return next((part for part in among if _WORDS[part].search(words)), None)


def part_of_own_code(script: Script, calls: Sequence[Call], is_plain: bool) -> str:
    """Classifies the user's ``calls``, from the line at which the stack leaves that of a step's end.

    ``is_plain`` says that the sample was of a sleep, or of Python without any of a framework's operations.
    """
    call, *inner = calls
    statement, model = statement_at(call), script.model_statements(call)
    is_called_input = _is_named_for_input(each.function for each in inner[:1])
    if statement is None:
        return INPUT if is_called_input else PYTHON if is_plain else COMPUTE
    computing = FORWARD if any(each.calls & GRADIENT_CALLS for each in model) else COMPUTE
    if script.is_loop_head(call) or (inner and _feeds_loop_on_one_line(script, call, inner[0])):
        return INPUT
    if ".grad" in statement.reads and not inner and statement not in model:
        return OPTIMIZER
    if statement in model:
        if inner and script.model_lines(inner[0]):
            of_callee = script.model_statements(inner[0], is_called_by_model=True)
            is_needed = statement_at(inner[0]) in (None, *of_callee) or script.feeds_model(inner, of_callee)
            return computing if is_needed else PYTHON
        is_argument = inner and script.has_forward and inner[0].function in statement.argument_calls
        is_input = is_called_input or is_argument or (inner and "next" in statement.calls)
        return INPUT if is_input and not _multiplies_matrices(inner) else computing
    if "next" in statement.calls:
        return INPUT
    if not model:
        return INPUT if is_called_input else PYTHON if script.has_model else COMPUTE
    if not script.feeds_model(calls, model):
        return PYTHON
    loop = loop_around(call)
    follows = any(each.lines[0] < call.line and (not loop or each.lines[0] in loop.block) for each in model)
    is_named = _is_named_for_input((*statement.calls, *statement.writes))
    is_input = is_plain or ((script.has_forward or is_named) and not _multiplies_matrices(calls))
    return INPUT if is_input and not follows else computing


def _is_named_for_input(names: Iterable[str]) -> bool:
    """Whether a name is like ``get_batch``, and not like ``train_on_batch``."""
    return any(
        _WORDS[INPUT].search(words) and not _OF_THE_MODEL.search(words) for words in map(words_of, names)
    )


def _multiplies_matrices(calls: Sequence[Call]) -> bool:
    """Whether a sampled line looks like a model's, although no library's frame shows one."""
    return any(each and each.multiplies_matrices for each in map(statement_at, calls))


def _feeds_loop_on_one_line(script: Script, call: Call, callee: Call) -> bool:
    """Recognizes the iterator of a loop whose head and body share a line."""
    head, called = loop_around(call), function_at(callee)
    is_iterator = callee.function == "__next__" or bool(called and called.is_generator)
    return bool(head and call.line in head.lines and is_iterator and not script.other_loop(call))
