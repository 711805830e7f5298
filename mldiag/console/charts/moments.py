"""Finds the moment that a link means by a step, so that every chart can open around it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

from pydantic import Field

from mldiag.console.charts.clock import clock_of, counts_training_steps, step_at, stride_of, time_of
from mldiag.console.charts.reader import CurveRequest
from mldiag.model import names
from mldiag.model.errors import NotFoundError
from mldiag.store.read.segments import Segment

_FEWEST_POINTS, _MOST_POINTS = 10, 250  # on each side of the step


@dataclass(frozen=True)
class Moment:
    """When a run was at some step, with a range of time around it."""

    attempt: str
    time: Annotated[float, Field(description="Unix seconds.")]
    step: Annotated[int | None, Field(description="The training step at that time.")]
    name: Annotated[str, Field(description="The metric in which the step was found.")]
    position: Annotated[int, Field(description="Where that metric's chart has it.")]
    from_time: float
    to_time: float


class _Match(NamedTuple):
    name: str
    line: Sequence[Segment]  # the points around it
    point: Segment  # it begins with the first point at or after the step
    position: int
    is_replaced: bool

    @property
    def time(self) -> float:
        return self.point.column.times[self.point.start]


def find_moment(request: CurveRequest, step: int, name: str | None, near: float | None) -> Moment:
    """Looks for a step in the named metric, the loss and the training count. Raises NotFoundError.

    Steps may restart, or count epochs, so there can be several matches. The one nearest to the time ``near``
    wins. Without it, a value that is not finite does, and then the first.
    """
    groups = request.groups
    others = sorted(groups, key=lambda each: groups[each] == names.SYSTEM)[:1]
    wanted = (name, names.main_loss(groups), names.STEP_TIME, *others)
    searched = [each for each in dict.fromkeys(wanted) if each and each in groups]
    matches = [match for each in searched for match in _matches(request, each, step)]
    if not matches:
        ends = [each.attempt.step for each in request.attempts if each.attempt.step is not None]
        last = f" Its last step is {max(ends):,}." if ends else ""
        raise NotFoundError(f"The run has recorded nothing at step {step:,}.{last}")

    def rank(match: _Match) -> tuple[float, ...]:
        if near is not None:
            return (match.time > near + 1, abs(match.time - near))  # an alert comes after its cause
        is_exact = match.point.first_position == match.position
        is_broken = is_exact and not math.isfinite(match.point.column.values[match.point.start])
        return (not is_broken, match.is_replaced, not (is_exact or match.name == name))

    best = min(matches, key=rank)
    attempt = next(each for each in request.attempts if each.number == best.point.attempt)
    points = min(max(sum(piece.size for piece in best.line) // 10, _FEWEST_POINTS), _MOST_POINTS)
    margin = points * stride_of(best.line)
    start, end = sorted(time_of(best.line, best.position + by) or best.time for by in (-margin, margin))
    training_step = step_at(clock_of(request, attempt), best.time)
    if counts_training_steps(request, best.line[-1]):
        training_step = best.position
    return Moment(attempt.attempt.id, best.time, training_step, best.name, best.position, start, end)


def _matches(request: CurveRequest, name: str, step: int) -> Iterator[_Match]:
    """Yields each place where the script gave this step, or else where the chart's axis has it."""
    found = request.arrangement(name)
    for is_replaced, pieces in ((False, found.kept), (True, found.replaced)):
        own = [
            (piece, step + piece.offset) for piece in pieces if piece.first_step <= step <= piece.last_step
        ]
        if not own and pieces and pieces[0].first_position - 1 <= step <= pieces[-1].last_position + 1:
            own = [(next((piece for piece in pieces if piece.last_position >= step), pieces[-1]), step)]
        for piece, position in own:
            line = [each for each in pieces if not is_replaced or each.attempt == piece.attempt]
            row = min(piece.split(position)[1].start, piece.stop - 1)
            yield _Match(name, line, piece._replace(start=row), position, is_replaced)
