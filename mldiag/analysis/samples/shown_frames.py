"""Shortens a stack to what a user can act on, and chooses the frame that a finding would name."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from mldiag.analysis.samples.libraries import PROBE, Call, package_of, part_of
from mldiag.analysis.samples.script import Script
from mldiag.analysis.samples.values import Frames
from mldiag.model.stack_samples import Frame
from mldiag.model.step_parts import COMPILE, EVALUATION

_LIBRARY_CALLS = 4  # of each run of library frames
_COMPREHENSIONS = ("<listcomp>", "<genexpr>", "<dictcomp>", "<setcomp>")


def shown_frames(script: Script, stack: Sequence[Call], part: str) -> tuple[Frames, int | None]:
    """Returns the user's calls with the libraries' outermost ones, and the position of the one to name."""
    frames: list[Frame] = []
    calls = (call for call in stack if package_of(call.file) != PROBE)
    for is_users, run in itertools.groupby(calls, script.is_users):
        for at, call in enumerate(run):
            if is_users and at and call.function in _COMPREHENSIONS:
                continue  # it is a part of its caller's line
            if is_users or at < _LIBRARY_CALLS:
                frames.append(Frame(call.file, call.line if is_users else 0, call.function, not is_users))
    blamed = _blamed(script, stack, part)
    return tuple(frames), None if blamed is None else frames.index(Frame(*blamed, is_library=False))


def _blamed(script: Script, stack: Sequence[Call], part: str) -> Call | None:
    """Chooses the user's innermost call. For compiling and evaluating, it is the one that begins them."""
    if part in (COMPILE, EVALUATION):
        stack = list(itertools.takewhile(lambda call: not part_of(call.file, call.function), stack))
    own = [call for call in stack if script.is_users(call) and call.function not in _COMPREHENSIONS]
    apart = [call for call in own[1:] if not script.ends_steps(call)] if part == EVALUATION else []
    return next(iter([*filter(script.goes_over_batches, apart), *apart, *own[-1:]]), None)
