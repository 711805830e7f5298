"""Assigns each point of a series its position, and finds those that a retry or a rollback has replaced."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from mldiag.model import names
from mldiag.store.read.pieces import Piece, Stretch

# In these groups, a lower step means that a framework has resumed.
RESUMING = (names.DETECTED, names.DETECTED_TIMING)


@dataclass
class PassTracker:
    """Follows one attempt's steps, and positions each pass (such as an epoch) after the one before."""

    offset: int = 0  # added to a step to give its position
    highest: int | None = None  # the highest position so far
    first: int | None = None  # the attempt's first step
    previous: int = 0
    stride: int = 0

    def begins_pass(self, stretch: Stretch, group: str) -> bool:
        """Advances to a stretch, sets ``offset`` for it, and returns whether it begins a new pass."""
        step = stretch.first_step
        goes_back = self.first is not None and step < self.previous
        # A system sample measures one moment, so a later sample never replaces it.
        begins = goes_back and (group == names.SYSTEM or step <= (self.first or 0))
        if begins:
            self.offset = (self.highest or 0) + (0 if group == names.SYSTEM else max(self.stride, 1)) - step
        continues = self.first is not None and not goes_back
        is_single = len(stretch.pieces) == 1 and stretch.pieces[0].size == 1
        self.stride = step - self.previous if is_single and continues else stretch.stride
        self.first, self.previous = step if self.first is None else self.first, stretch.last_step
        reached = stretch.pieces[-1].last_step + self.offset
        restarts = self.highest is None or (goes_back and group in RESUMING)
        self.highest = reached if restarts else max(reached, self.highest or 0)
        return begins


class AttemptPoints(NamedTuple):
    """One attempt's points of a series."""

    attempt: int
    group: str
    stretches: Sequence[Stretch]
    rolled_back: Sequence[Piece] = ()
    made_steps: bool = True


@dataclass
class Arrangement:
    """A series' points, split into those that count and those that were replaced."""

    kept: list[Piece] = field(default_factory=list)  # in the order recorded
    replaced: list[Piece] = field(default_factory=list)
    passes: int = 1


def arrange(parts: Iterable[AttemptPoints]) -> Arrangement:
    """Joins attempts. Each replaces the last pass from its own first step on, and no earlier pass."""
    found, offset = Arrangement(), 0
    current: list[Piece] = []  # the last pass
    for part in parts:
        found.replaced += [piece._replace(offset=offset, attempt=part.attempt) for piece in part.rolled_back]
        if not part.stretches:
            continue
        first, *later = part.stretches
        is_unplaced = not (part.made_steps or later or first.first_step or first.last_step)
        if is_unplaced and current and current[-1].last_position:
            # The attempt died before its first step, so its points go at the last known step.
            placed = {"shift": current[-1].last_step, "offset": offset, "attempt": part.attempt}
            current += [piece._replace(**placed) for piece in first.pieces]  # type: ignore[arg-type]
            continue
        resumed_at = first.pieces[0].first_step
        if resumed_at == 0 and part.group != names.SYSTEM:
            resumed_at = _step_after_baseline(first.pieces[0], current, offset)
        halves = [piece.split(resumed_at + offset) for piece in current]
        current = [before for before, _ in halves if before.size]
        found.replaced += [after for _, after in halves if after.size]
        passes = PassTracker(offset, max((piece.last_position for piece in current), default=None))
        for stretch in part.stretches:
            goes_back = stretch is not first and stretch.first_step < passes.previous
            if passes.begins_pass(stretch, part.group):
                found.kept += current
                found.passes, current = found.passes + (part.group != names.SYSTEM), []
            elif goes_back and part.group in RESUMING:
                found.replaced += _cut(current, stretch.first_step + offset)
            offset = passes.offset
            current += [piece._replace(offset=offset, attempt=part.attempt) for piece in stretch.pieces]
    found.kept += current
    found.replaced.sort(key=in_order_recorded)
    return found


def _step_after_baseline(piece: Piece, earlier: Sequence[Piece], offset: int) -> int:
    """Returns the step that a retry resumes at after recording a baseline at step 0, or else 0.

    A script may record step 0 on every start, and then jump over the points before its checkpoint.
    """
    _, second, third = [*piece._replace(stop=min(piece.stop, piece.start + 3)).steps, 0, 0][:3]
    skips_points = any(each.split(offset + 1)[1].split(offset + second)[0].size for each in earlier)
    return second if skips_points and second > 2 * max(1, third - second) else 0


def in_order_recorded(piece: Piece) -> tuple[int, float, int]:
    return piece.attempt, piece.column.times[piece.start], piece.start


def _cut(pieces: list[Piece], position: int) -> list[Piece]:
    """Removes the points from a position onward from the end of a list, and returns them."""
    removed = []
    while pieces and pieces[-1].last_position >= position:
        before, after = pieces.pop().split(position)
        removed.append(after)
        if before.size:
            pieces.append(before)
    return removed[::-1]


def as_drawn(kept: Sequence[Piece]) -> tuple[list[Piece], list[Piece]]:
    """Splits points into a line that never goes back, and those that later points have overtaken.

    A single late point overtakes nothing: it goes into the line at its position.
    """
    line: list[Piece] = []
    overtaken: list[Piece] = []
    for piece in kept:
        if line and piece.first_position < line[-1].last_position:
            late, rest = piece.split(line[-1].last_position)
            if late.size == 1 and not (rest.size and rest.first_position == line[-1].last_position):
                at = bisect.bisect_right(line, late.first_position, key=lambda each: each.last_position)
                before, after = line[at].split(late.first_position + 1)
                line[at : at + 1] = [each for each in (before, late, after) if each.size]
                piece = rest
            else:
                overtaken += _cut(line, piece.first_position)
        if piece.size:
            line.append(piece)
    return line, overtaken
