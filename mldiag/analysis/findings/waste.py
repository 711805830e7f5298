"""Tells the rules whether a part of a step is worth fixing, on which rank, and in which line."""

from __future__ import annotations

import math
import statistics
from dataclasses import dataclass

from mldiag.analysis.findings.measurements import Measurements
from mldiag.analysis.findings.traced import describe_whole
from mldiag.model.findings import Finding, describe_place, speedup_without
from mldiag.model.number_text import describe_time
from mldiag.model.step_parts import COMMUNICATION, SAMPLES, Hotspot, Place, RankTime

# An accelerator's time costs more, so less of it may be lost.
_LEAST_SHARE_ON_A_CPU, _LEAST_SHARE_ON_AN_ACCELERATOR = 0.2, 0.1
_LEAST_SECONDS_IN_A_STEP = 0.001  # in a tiny step, even a print is a large share
LIKE_THE_WORST = 0.6  # from this fraction of the worst rank's share on, the ranks count as alike
_LEAST_OF_ITS_PART = 0.25  # for a function to be named in the summary


@dataclass(frozen=True)
class Waste:
    """The time that one part takes on the rank where it takes most."""

    part: str
    time: RankTime
    share: float
    rank: int | None  # None if the ranks are alike
    others: list[RankTime]
    hotspots: list[Hotspot]

    @property
    def whole(self) -> str:
        return describe_whole(self.time)

    @property
    def hotspot(self) -> Hotspot | None:
        """The function to name, if one stands out."""
        seconds = self.share * self.time.seconds
        return next((each for each in self.hotspots if each.seconds >= _LEAST_OF_ITS_PART * seconds), None)

    def finding(self, opening: str, advice: str, *evidence: str) -> Finding:
        """Completes a summary that begins with ``opening``, with the place and the rank."""
        where = self.hotspot.where if self.hotspot else None
        place = f", {'at' if where.function == '<module>' else 'in'} {describe_place(where)}" if where else ""
        summary = f"{opening}{place}{'' if self.rank is None else f', on rank {self.rank}'}."
        facts = [*self._measured(), *self._functions(), *evidence, *self._other_ranks()]
        speedup = speedup_without(self.share)
        return Finding(
            self.part, summary, advice, self.share, self.rank, where, speedup, facts, self.time.source
        )

    def _measured(self) -> list[str]:
        time, facts = self.time, []
        if time.steps:
            step = time.seconds / time.steps
            basis = f"{time.samples} stack samples of" if time.source == SAMPLES else "a trace of"
            took = f"{describe_time(self.share * step)} of a step of {describe_time(step)}"
            facts.append(f"It takes {took} on average, by {basis} {time.steps} steps.")
        if (
            time.steps
            and time.device != "cpu"
            and (hidden := time.hidden.get(self.part, 0.0)) > 0.02 * time.seconds
        ):
            facts.append(
                f"Another {describe_time(hidden / time.steps)} cost nothing, since the device is busy."
            )
        return facts

    def _functions(self) -> list[str]:
        facts = []
        for each in self.hotspots:
            place = f"{each.where.function} at {each.where.file}:{each.where.line}"
            callee = f", mostly in its call of {each.calls}" if each.calls else ""
            if each.in_worker:
                facts.append(f"The loader's workers spend {describe_time(each.seconds)} in {place}{callee}.")
            else:
                facts.append(f"{each.seconds / self.time.seconds:.0%} of {self.whole} is in {place}{callee}.")
        return facts

    def _other_ranks(self) -> list[str]:
        if self.rank is None:
            return [f"All {len(self.others) + 1} ranks are alike in this."] if self.others else []
        usual = statistics.median(each.share(self.part) for each in self.others)
        waiting = statistics.median(each.share(COMMUNICATION) for each in self.others)
        wait = f" They wait for rank {self.rank}: communication takes {waiting:.0%} of their time."
        return [f"On the other ranks it takes {usual:.0%}.{wait if waiting > self.share / 2 else ''}"]


def waste_in(measurements: Measurements, part: str) -> Waste | None:
    """Returns the time in a part, if it is large enough to be worth fixing and recurs."""
    times = [each.recurring() for each in measurements.ranks]
    shares = {each.rank: _share(measurements, each, part) for each in times}
    worst = max(times, key=lambda each: shares[each.rank], default=None)
    if worst is None:
        return None
    others = [each for each in times if each is not worst]
    is_alone = (
        others and statistics.median(shares[e.rank] for e in others) < LIKE_THE_WORST * shares[worst.rank]
    )
    share = shares[worst.rank] if is_alone else statistics.fmean(shares.values())
    if not is_worth_fixing(worst, share):
        return None
    hotspots = [each for each in worst.hotspots if each.part == part]
    # What the workers do is the cause, and the line that waits for them only the effect.
    in_workers = [each for each in hotspots if each.in_worker]
    is_other_loaders = worst.loader is not None and worst.loader.workers == 0
    hotspots = [each for each in hotspots if each.in_worker == bool(in_workers and not is_other_loaders)]
    return Waste(part, worst, share, worst.rank if is_alone else None, others, hotspots)


def large_but_once(time: RankTime) -> list[str]:
    """Returns the parts that would be worth fixing, if they had not held up only one step."""
    recurring = time.recurring()
    once = {part for part in time.once if not is_worth_fixing(recurring, recurring.share(part))}
    once |= {part for part, count in time.occurrences.items() if count == 1}
    return [part for part in time.parts if part in once and is_worth_fixing(time, time.share(part))]


def main_place(time: RankTime, part: str) -> Place | None:
    """Returns the function of the training thread that stands out in a part, if one does."""
    own = (each for each in time.hotspots if each.part == part and not each.in_worker)
    return next((each.where for each in own if each.seconds >= _LEAST_OF_ITS_PART * time.parts[part]), None)


def is_worth_fixing(time: RankTime, share: float) -> bool:
    least = _LEAST_SHARE_ON_A_CPU if time.device == "cpu" else _LEAST_SHARE_ON_AN_ACCELERATOR
    samples = time.effective_samples or time.samples
    error = math.sqrt(max(0.0, share * (1 - share)) / samples) if samples else 0.0
    is_long = share * time.seconds >= _LEAST_SECONDS_IN_A_STEP * time.steps
    return is_long and share >= least and share - 2 * error >= least / 2


def _share(measurements: Measurements, time: RankTime, part: str) -> float:
    is_single = time.occurrences.get(part) == 1
    return 0.0 if is_single else min(time.share(part), most_not_hidden(measurements, time))


def most_not_hidden(measurements: Measurements, time: RankTime) -> float:
    """Bounds the host's waste by the GPUs' own idle time, if the samples could not see the device."""
    if time.source != SAMPLES or time.device_idle is not None:
        return 1.0
    host = measurements.host_of(time.rank)
    busy = [gpu.busy for gpu in (host.use.gpus if host else ()) if gpu.peak_memory and gpu.busy]
    return 1 - statistics.fmean(busy) if busy else 1.0 if time.device == "cpu" else 0.0


def describe_frequency(waste: Waste, noun: str) -> list[str]:
    """Says how often something happens, if it lasts long enough for the samples to have counted it."""
    time, count = waste.time, waste.time.occurrences.get(waste.part, 0)
    if not count or waste.share * time.samples < 3 * count:
        return []
    each, steps = describe_time(time.parts[waste.part] / count), round(time.steps / count)
    return [
        f"{noun} takes {each}, and comes {'in every step' if steps <= 1 else f'about every {steps} steps'}."
    ]


def rarer_by(share: float, target: float) -> int:
    """Returns how many times rarer something must become for its share to fall to ``target``."""
    return max(2, math.ceil(share / max(0.01, 1 - share) * (1 - target) / target))
