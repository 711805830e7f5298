"""Describes each statement of a function: the names that it uses and sets, and the blocks around it."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from mldiag.model.names import is_loss

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_NO_GRADIENTS = {"no_grad", "inference_mode"}
_ADDING_METHODS = {"append", "extend", "add", "insert", "put", "push"}
_PRODUCTS = {"matmul", "mm", "bmm", "einsum", "linear", "conv1d", "conv2d", "conv3d", "embedding"}


class Surroundings(NamedTuple):
    """What the blocks around a statement say about it."""

    is_conditional: bool = False
    is_periodic: bool = False  # under a condition such as ``step % 100 == 0``
    without_gradients: bool = False


@dataclass(frozen=True, eq=False)
class Statement:
    """A simple statement, or the head of a compound one. An attribute of any object is named ".name"."""

    lines: range
    block: range  # with its body, if it has one
    around: Surroundings
    reads: frozenset[str]  # of a return that names a loss, only that
    writes: frozenset[str]
    replaces: frozenset[str]  # the written variables that it binds anew
    calls: frozenset[str]  # the last part of each called name
    argument_calls: frozenset[str]  # those that give an argument to another, and take no call's result
    is_loop: bool
    returns: bool
    yields: bool
    multiplies_matrices: bool
    has_comprehension: bool


def statements_in(body: list[ast.stmt], around: Surroundings) -> Iterator[Statement]:
    """Yields the statements in the order of their lines, without those of inner functions."""
    for node in (each for each in body if not isinstance(each, _SCOPES)):
        inner, head = _split(node)
        nodes = [each for part in head for each in ast.walk(part)]
        used = [each for part in _losses_in(node) or head for each in ast.walk(part)]
        bound, calls = _names(nodes, ast.Store), _calls_in(nodes)
        adds = isinstance(node, ast.AugAssign)
        yield Statement(
            lines=range(node.lineno, max(node.lineno + 1, inner[0].lineno)) if inner else lines_of(node),
            block=lines_of(node),
            around=around,
            reads=_names(used, ast.Load) | (bound if adds else frozenset()),
            writes=bound | _names(_changed_in_place(nodes), ast.Load),
            replaces=frozenset(name for name in bound if not adds and not name.startswith(".")),
            calls=calls,
            argument_calls=_calls_in(_innermost_arguments(nodes)),
            is_loop=isinstance(node, _LOOPS),
            returns=isinstance(node, ast.Return),
            yields=_has(nodes, ast.Yield, ast.YieldFrom),
            multiplies_matrices=_has(nodes, ast.MatMult) or bool(calls & _PRODUCTS),
            has_comprehension=_has(nodes, *_COMPREHENSIONS),
        )
        is_if = isinstance(node, ast.If) and "__name__" not in _names(nodes, ast.Load)
        added = (is_if, is_if and _has(nodes, ast.Mod), isinstance(node, ast.With) and stops_gradients(head))
        yield from statements_in(inner, Surroundings(*map(max, around, added)))


def lines_of(node: ast.stmt) -> range:
    return range(node.lineno, (node.end_lineno or node.lineno) + 1)


def stops_gradients(nodes: Collection[ast.AST]) -> bool:
    return any(getattr(each, "attr", None) in _NO_GRADIENTS for node in nodes for each in ast.walk(node))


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


def _has(nodes: Collection[ast.AST], *kinds: type) -> bool:
    return any(isinstance(each, kinds) for each in nodes)


def _names(nodes: Collection[ast.AST], use: type) -> frozenset[str]:
    used = [each for each in nodes if isinstance(getattr(each, "ctx", None), use)]
    attributes = (f".{each.attr}" for each in used if isinstance(each, ast.Attribute))
    return frozenset({*(each.id for each in used if isinstance(each, ast.Name)), *attributes} - {"self"})


def _changed_in_place(nodes: Collection[ast.AST]) -> list[ast.AST]:
    """Returns the objects that get an item, by an index or by a method such as ``append``."""
    indexed = [
        each.value for each in nodes if isinstance(each, ast.Subscript) and type(each.ctx) is ast.Store
    ]
    methods = (each.func for each in nodes if isinstance(each, ast.Call))
    return [
        *indexed,
        *(m.value for m in methods if isinstance(m, ast.Attribute) and m.attr in _ADDING_METHODS),
    ]


def _losses_in(node: ast.stmt) -> list[ast.AST]:
    """Returns the losses among several values that a statement returns. The others are only reported."""
    value = node.value if isinstance(node, ast.Return) else None
    if isinstance(value, ast.Dict):
        return [
            each
            for key, each in zip(value.keys, value.values, strict=True)
            if key and is_loss(ast.unparse(key))
        ]
    return [each for each in value.elts if is_loss(ast.unparse(each))] if isinstance(value, ast.Tuple) else []


def _calls_in(nodes: Collection[ast.AST]) -> frozenset[str]:
    called = (each.func for each in nodes if isinstance(each, ast.Call))
    return frozenset(getattr(each, "attr", None) or getattr(each, "id", "") for each in called)


def _innermost_arguments(nodes: Collection[ast.AST]) -> list[ast.AST]:
    outer = (node for node in nodes if isinstance(node, ast.Call))
    arguments = (each for node in outer for each in (*node.args, *node.keywords))
    calls = (each for argument in arguments for each in ast.walk(argument) if isinstance(each, ast.Call))
    return [call for call in calls if sum(isinstance(each, ast.Call) for each in ast.walk(call)) == 1]
