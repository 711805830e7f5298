"""Measurements for the rules of findings, written as briefly as a test needs."""

from mldiag.analysis.findings.explanation import explain
from mldiag.analysis.findings.measurements import Measurements
from mldiag.model.step_parts import SAMPLES, RankTime


def rank_time(rank=0, steps=100, **given):
    """A rank whose keywords that name a part give that part's milliseconds in a step."""
    fields = {name: given.pop(name) for name in list(given) if name in RankTime.__dataclass_fields__}
    parts = {part: steps * ms / 1000 for part, ms in given.items()}
    return RankTime(
        **{"source": SAMPLES, "samples": 1000, "framework": "torch", **fields},
        rank=rank,
        steps=steps,
        parts=parts,
    )


def findings(*ranks, traces=(), hosts=()):
    return explain(Measurements(ranks, traces, hosts)).findings
