"""Uses two runs' stack samples to split the part of a step that no clock or profile accounts for."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from mldiag.analysis.performance.attribution import Difference
from mldiag.analysis.performance.figures import Figures
from mldiag.model import names
from mldiag.model.step_parts import CHECKPOINT, COMPILE, EVALUATION, INPUT, PARTS, Place, RankTime

_NOT_IN_STEADY_STEPS = (CHECKPOINT, EVALUATION)
_CLOCKED = {INPUT: names.INPUT_WAIT, COMPILE: names.COMPILING}
_MOST_MISMATCH = 0.25  # of a step
_STANDARD_ERRORS = 3  # more than for 95%, since each of several parts has its chance to stand out


@dataclass(frozen=True)
class SampledParts:
    """Both runs' steps by part. The other fields are keyed by the names of the parts."""

    parts: list[Difference]
    noise: dict[str, float]  # the seconds by which a part may differ from sampling alone
    places: dict[str, Place]  # the function in which most of a part's change happened


def sampled_parts(
    pair: Sequence[Figures], rows: Sequence[Sequence[int]], clocked: Sequence[Difference]
) -> SampledParts | None:
    """Split the "other" of the ``clocked`` parts, or return None unless both runs' samples fit."""
    times = [time for figures in pair if (time := _rank_time(figures))]
    other = next((part for part in clocked if part.name == "other"), None)
    if len(times) < 2 or other is None:
        return None
    before, after = map(_shares, pair, times, rows)
    if not (before and after):
        return None
    known = {part.name: part for part in clocked}
    parts, noise, places = [], {}, {}
    for name in PARTS:
        clock = known.get(name, Difference(name, 0.0, 0.0))
        shares, rests = (before.get(name, 0.0), after.get(name, 0.0)), (other.base or 0.0, other.run or 0.0)
        part = Difference(
            name, (clock.base or 0.0) + shares[0] * rests[0], (clock.run or 0.0) + shares[1] * rests[1]
        )
        if part.base or part.run:
            parts.append(part)
            noise[name] = _STANDARD_ERRORS * math.hypot(*map(_standard_error, shares, rests, times))
            if name not in _CLOCKED and (place := _changed_function(part, times)):
                places[name] = place
    return SampledParts(parts, noise, places)


def _rank_time(figures: Figures) -> RankTime | None:
    """Return the samples of the rank whose steps are compared."""
    times = {t.rank: t for status in figures.run.writers(figures.attempt.id) for t in status.rank_times}
    time = times.get(figures.recorded.rank)
    return time if time and time.steps and time.samples else None


def _shares(figures: Figures, time: RankTime, rows: Sequence[int]) -> dict[str, float]:
    """Return each part's share of what is left of a steady step after its measured waits and compiling."""
    steps, seconds = figures.steps, time.per_step()
    for part in _NOT_IN_STEADY_STEPS:
        seconds.pop(part, None)
    later = [row for row in range(len(steps)) if not steps.warming[row]]
    for part, activity in _CLOCKED.items():
        # Samples also see what no clock does, such as a wait inside a TensorFlow graph. Only that is new.
        measured = sum(steps.during[activity][row] for row in later) / sum(steps.counts[row] for row in later)
        unseen = seconds.get(part, 0.0) - measured
        seconds[part] = unseen if unseen > measured else 0.0
    count, sampled = sum(steps.counts[row] for row in rows), sum(seconds.values())
    own, whole = (sum(column[row] for row in rows) / count for column in (steps.own, steps.seconds))
    # The samples cover all the time between steps. Much more of it, as in unmarked pauses, is other work.
    if not sampled or abs(sampled - own) > _MOST_MISMATCH * whole:
        return {}
    return {part: each / sampled for part, each in seconds.items()}


def _standard_error(share: float, seconds: float, time: RankTime) -> float:
    samples = max(1.0, time.samples * (1 - time.share(*_NOT_IN_STEADY_STEPS, *_CLOCKED)))
    return seconds * math.sqrt(share * (1 - share) / samples)


def _changed_function(part: Difference, times: Sequence[RankTime]) -> Place | None:
    """Return the function that accounts for over half of a part's change. Its lines may have moved."""
    changes: dict[tuple[str, str], float] = {}
    places = {}
    for time, seconds in zip(times, (-(part.base or 0.0), part.run or 0.0), strict=True):
        for spot in time.hotspots:
            if spot.part == part.name and not spot.in_worker and time.parts.get(part.name):
                key = function_of(spot.where)
                changes[key] = changes.get(key, 0.0) + seconds * spot.seconds / time.parts[part.name]
                places[key] = spot.where
    most = (key for key, change in changes.items() if part.change and change / part.change > 0.5)
    return next((places[key] for key in most), None)


def function_of(place: Place) -> tuple[str, str]:
    """Identify a function across runs, whose code may be in different folders and on different lines."""
    return place.file.rpartition("/")[2], place.function
