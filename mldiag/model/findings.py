"""A reason why a run is slow or wasteful, with what to change."""

from __future__ import annotations

from dataclasses import dataclass, field

from mldiag.model.step_parts import Place

# Each kind, and its title.
KINDS = {
    "input": "Waits for input",
    "python": "Slow Python",
    "compile": "Compiling",
    "checkpoint": "Checkpoints",
    "evaluation": "Evaluation",
    "straggler": "A slow rank",
    "communication": "Communication",
    "device_idle": "Idle device",
    "copies": "Copies",
    "precision": "Full precision",
    "throttled": "Throttled",
    "unused_resources": "Unused resources",
}

_LEAST_LEFT = 0.01  # of the time. No measurement here is exact enough to promise more than 100 times.


@dataclass(frozen=True)
class Finding:
    """One thing that makes a run slow, or that it pays for and does not use. Its texts are full sentences."""

    kind: str
    summary: str
    advice: str
    share: float | None  # of a step or of the run, from 0 to 1; None if it costs no time
    rank: int | None = None  # None if it concerns all ranks alike, or the only one
    where: Place | None = None
    speedup: float | None = None  # how many times faster the job can become by fixing it, at most
    evidence: list[str] = field(default_factory=list)
    source: str = "samples"  # or "trace" or "machine"

    @property
    def text(self) -> str:
        """The finding in one line, as it ends the job's log."""
        gain = f" Up to {describe_speedup(self.speedup)} faster." if self.speedup else ""
        return "".join(c if c.isprintable() else " " for c in f"{self.summary} {self.advice}{gain}")


def speedup_without(share: float) -> float:
    """Returns how many times faster a job becomes when this share of its time is gone."""
    return 1 / max(_LEAST_LEFT, 1 - share)


def describe_speedup(speedup: float) -> str:
    return f"{speedup:.0f}x" if speedup >= 9.95 else f"{speedup:.1f}x"


def describe_place(place: Place) -> str:
    """Names a place briefly, as in ``decode_image (data.py:41)``."""
    line = f"{place.file.rpartition('/')[2]}:{place.line}"
    return line if place.function == "<module>" else f"{place.function} ({line})"
