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
from dataclasses import dataclass

from mldiag.analysis.samples.libraries import Call

_LARGEST_FILE = 1 << 20
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LOOPS = (ast.For, ast.While)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_MEMBERS = (ast.Attribute, ast.Subscript)
_NO_GRADIENTS = {"no_grad", "inference_mode"}


@dataclass(frozen=True, eq=False)
class Statement:
    """A simple statement, or the head of a compound one."""

    lines: range
    block: range  # with its body, if it has one
    reads: frozenset[str]  # variables
    writes: frozenset[str]
    attributes: frozenset[str]
    calls: frozenset[str]  # the last part of each called name
    argument_calls: frozenset[
        str
    ]  # those of them that give an argument to another, and take no call's result
    is_loop: bool
    returns: bool
    yields: bool
    has_comprehension: bool
    is_conditional: bool
    is_periodic: bool  # under a condition such as ``step % 100 == 0``
    without_gradients: bool


class Function:
    """The statements of one function, or of a module's top level, in order."""

    def __init__(self, body: list[ast.stmt], without_gradients: bool) -> None:
        self.statements = list(_statements(body, False, False, without_gradients))

    @functools.cached_property
    def is_generator(self) -> bool:
        return any(each.yields for each in self.statements)

    def at(self, line: int) -> Statement | None:
        return next((each for each in reversed(self.statements) if line in each.lines), None)

    def feeding(self, targets: Collection[Statement]) -> set[Statement]:
        """Returns the statements whose results reach one of ``targets``, in this step or the next."""
        needed = {name for target in targets for name in target.reads}
        found: set[Statement] = set()
        while new := {each for each in self.statements if each.writes & needed} - found:
            found |= new
            needed.update(*(each.reads for each in new if not each.is_loop))
        return found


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


@functools.lru_cache(maxsize=256)
def _functions_in(file: str) -> list[tuple[range, Function]]:
    try:
        if not os.path.isfile(file) or os.path.getsize(file) > _LARGEST_FILE:
            return []
        with tokenize.open(file) as source, warnings.catch_warnings():
            warnings.simplefilter("ignore", SyntaxWarning)  # the job's interpreter has shown them already
            tree = ast.parse(source.read())
        functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
        return [
            (range(1 << 30), Function(tree.body, False)),
            *(
                (_lines(node), Function(node.body, _stops_gradients(node.decorator_list)))
                for node in functions
            ),
        ]
    except (OSError, SyntaxError, ValueError, RecursionError):  # the job's Python may be newer than ours
        return []


def _statements(body: list[ast.stmt], in_if: bool, periodic: bool, no_grad: bool) -> Iterator[Statement]:
    for node in body:
        if isinstance(node, _SCOPES):
            continue
        inner, head = _split(node)
        nodes = [each for part in head for each in ast.walk(part)]
        names = [each for each in nodes if isinstance(each, ast.Name)]
        changed = [each.value for each in nodes if isinstance(each, _MEMBERS) and type(each.ctx) is ast.Store]
        yield Statement(
            lines=range(node.lineno, max(node.lineno + 1, inner[0].lineno)) if inner else _lines(node),
            block=_lines(node),
            reads=frozenset(each.id for each in names if isinstance(each.ctx, ast.Load)) - {"self"},
            writes=frozenset(each.id for each in names if isinstance(each.ctx, ast.Store) or each in changed),
            attributes=frozenset(each.attr for each in nodes if isinstance(each, ast.Attribute)),
            calls=_calls_in(nodes),
            argument_calls=_calls_in(_innermost_arguments(nodes)),
            is_loop=isinstance(node, _LOOPS),
            returns=isinstance(node, ast.Return),
            yields=any(isinstance(each, ast.Yield | ast.YieldFrom) for each in nodes),
            has_comprehension=any(isinstance(each, _COMPREHENSIONS) for each in nodes),
            is_conditional=in_if,
            is_periodic=periodic,
            without_gradients=no_grad,
        )
        is_if = isinstance(node, ast.If) and not any(each.id == "__name__" for each in names)
        is_period = is_if and any(isinstance(each, ast.Mod) for each in nodes)
        stops = isinstance(node, ast.With) and _stops_gradients(head)
        yield from _statements(inner, in_if or is_if, periodic or is_period, no_grad or stops)


def _split(node: ast.AST) -> tuple[list[ast.stmt], list[ast.AST]]:
    """Returns the statements inside a node, and the rest of it."""
    inner: list[ast.stmt] = []
    head: list[ast.AST] = []
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            inner.append(child)
        elif isinstance(child, ast.ExceptHandler | ast.match_case):
            inner += child.body
        else:
            head.append(child)
    return inner, head


def _lines(node: ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def _calls_in(nodes: Collection[ast.AST]) -> frozenset[str]:
    called = (each.func for each in nodes if isinstance(each, ast.Call))
    return frozenset(getattr(each, "attr", None) or getattr(each, "id", "") for each in called)


def _innermost_arguments(nodes: Collection[ast.AST]) -> list[ast.AST]:
    arguments = (
        each for node in nodes if isinstance(node, ast.Call) for each in (*node.args, *node.keywords)
    )
    calls = (each for argument in arguments for each in ast.walk(argument) if isinstance(each, ast.Call))
    return [call for call in calls if sum(isinstance(each, ast.Call) for each in ast.walk(call)) == 1]


def _stops_gradients(nodes: Collection[ast.AST]) -> bool:
    return any(getattr(each, "attr", None) in _NO_GRADIENTS for node in nodes for each in ast.walk(node))
