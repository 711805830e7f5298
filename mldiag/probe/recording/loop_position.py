"""Works out from its stack whether a thread has left the loops in which it made its steps."""

from __future__ import annotations

import ast
import functools
import linecache
import sys
from types import CodeType, FrameType
from typing import Sequence, Tuple

from mldiag.model.stacks import is_library

CallStack = Sequence[Tuple[CodeType, int]]  # each call's code and line, outermost first

_LOOPS = (ast.For, ast.AsyncFor, ast.While, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def current_stack() -> CallStack:
    calls = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        calls.append((frame.f_code, frame.f_lineno or 0))
        frame = frame.f_back
    return calls[::-1]


def has_left_loops(step: CallStack, now: CallStack) -> bool:
    """Whether the stack ``now`` is outside all loops around ``step``. False without the source files."""
    # A library's loop counts if the script called it, as a trainer's, and not if it called the script.
    own = [depth for depth, (code, _) in enumerate(step) if not is_library(code.co_filename)]
    loops = [
        _loops_around(code.co_filename, line) if depth in own or depth > max(own, default=-1) else []
        for depth, (code, line) in enumerate(step)
    ]
    for (code, line), (code_now, line_now), around in zip(step, now, loops):
        if code is not code_now:
            break
        if any(line_now in lines for lines in around):
            return False
        if line != line_now:
            break
    return bool(now) and any(loops)


def _loops_around(file: str, line: int) -> list[range]:
    return [lines for lines in _loops_in(file) if line in lines]


@functools.lru_cache(maxsize=64)
def _loops_in(file: str) -> list[range]:
    try:
        tree = ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError, RecursionError):
        return []
    loops = (node for node in ast.walk(tree) if isinstance(node, _LOOPS))
    return [range(loop.lineno, (loop.end_lineno or loop.lineno) + 1) for loop in loops]
