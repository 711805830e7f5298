"""Tells from its stack whether a thread has left the loops in which it made its steps."""

from __future__ import annotations

import ast
import functools
import itertools
import linecache
import sys
from types import CodeType, FrameType
from typing import Sequence, Tuple

from mldiag.model.stacks import is_library

Place = Sequence[Tuple[CodeType, int]]  # each call's code and line, outermost first

_LOOPS = (ast.For, ast.AsyncFor, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def current_place() -> Place:
    calls = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        calls.append((frame.f_code, frame.f_lineno or 0))
        frame = frame.f_back
    return calls[::-1]


def has_left_loops(step: Place, now: Place) -> bool:
    """False where that cannot be told, as for code without a source file."""
    # The loops of whatever started the script, such as a task runner, are not the script's.
    first = sum(1 for _ in itertools.takewhile(lambda call: is_library(call[0].co_filename), step))
    first = first if first < len(step) else 0
    if not any(
        _loops_around(code, line) for code, line in step[first:] if "/mldiag/" not in code.co_filename
    ):
        return False
    for depth, ((code, line), (code_now, line_now)) in enumerate(zip(step, now)):
        if code is not code_now:
            break
        if depth >= first and any(line_now in lines for lines in _loops_around(code, line)):
            return False
        if line != line_now:
            break
    return bool(now)


def _loops_around(code: CodeType, line: int) -> list[range]:
    return [lines for lines in _loops_in(code.co_filename) if line in lines]


@functools.lru_cache(maxsize=64)
def _loops_in(file: str) -> list[range]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError, RecursionError):
        return []
    loops = (node for node in ast.walk(tree) if isinstance(node, _LOOPS))
    return [range(loop.lineno, (loop.end_lineno or loop.lineno) + 1) for loop in loops]
