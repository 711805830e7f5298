"""Reads from the user's source what a line is for, since no library's frame tells that for their own code.

The source is only looked at. None of it is stored, as it may hold secrets.
"""

from __future__ import annotations

import ast
import functools
import os
import tokenize
import warnings
from collections.abc import Collection, Iterator

from mldiag.analysis.samples.libraries import Call
from mldiag.analysis.samples.statements import (
    Statement,
    Surroundings,
    lines_of,
    statements_in,
    stops_gradients,
)

_LARGEST_FILE = 1 << 20


class Function:
    """The statements of one function, or of a module's top level, in order."""

    def __init__(self, body: list[ast.stmt], without_gradients: bool) -> None:
        self.statements = list(statements_in(body, Surroundings(without_gradients=without_gradients)))
        self.is_generator = any(each.yields for each in self.statements)
        self._feeding: dict[frozenset[Statement], frozenset[Statement]] = {}

    def at(self, line: int) -> Statement | None:
        return next((each for each in reversed(self.statements) if line in each.lines), None)

    def feeding(self, targets: Collection[Statement]) -> frozenset[Statement]:
        """Returns the statements whose results reach one of ``targets``, in this step or the next."""
        key = frozenset(targets)
        if key not in self._feeding:
            found, waiting = set[Statement](), list(key)
            while waiting:
                new = set(self._writers_for(waiting.pop())) - found
                found |= new
                waiting += new
            self._feeding[key] = frozenset(found)
        return self._feeding[key]

    def _writers_for(self, reader: Statement) -> Iterator[Statement]:
        """Goes back from a statement, and on from the function's end as a loop would, to what it reads."""
        at, needed = self.statements.index(reader), set(reader.reads)
        for each in reversed([*self.statements[at:], *self.statements[:at]]):
            if each.writes & needed:
                yield each
                if reader.around.is_conditional or not each.around.is_conditional:
                    needed -= each.replaces


@functools.lru_cache(maxsize=4096)
def function_at(call: Call) -> Function | None:
    """Returns the innermost function around a line, or None if the file cannot be read."""
    around = [(len(lines), function) for lines, function in _functions_in(call.file) if call.line in lines]
    return min(around, key=lambda each: each[0])[1] if around else None


@functools.lru_cache(maxsize=4096)
def statement_at(call: Call) -> Statement | None:
    function = function_at(call)
    return function.at(call.line) if function else None


@functools.lru_cache(maxsize=4096)
def loop_around(call: Call) -> Statement | None:
    """Returns the head of the innermost loop that holds a line, which may be that line itself."""
    function = function_at(call)
    statements = reversed(function.statements if function else ())
    return next((each for each in statements if each.is_loop and call.line in each.block), None)


def line_before(call: Call) -> int | None:
    """Returns the line of the statement that runs just before a call's, if that is plain to see."""
    function, statement = function_at(call), statement_at(call)
    at = function.statements.index(statement) if function and statement else 0
    before = function.statements[at - 1] if function and at else None
    return before.lines[0] if before and before.calls and before.lines == before.block else None


@functools.lru_cache(maxsize=256)
def _functions_in(file: str) -> list[tuple[range, Function]]:
    try:
        if not os.path.isfile(file) or os.path.getsize(file) > _LARGEST_FILE:
            return []
        with tokenize.open(file) as source, warnings.catch_warnings():
            warnings.simplefilter("ignore", SyntaxWarning)  # the job's interpreter has shown them already
            tree = ast.parse(source.read())
        found = [(range(1 << 30), Function(tree.body, False))]
        for node in ast.walk(tree):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                found.append((lines_of(node), Function(node.body, stops_gradients(node.decorator_list))))
        return found
    except (OSError, SyntaxError, ValueError, RecursionError):  # the job's Python may be newer than ours
        return []
