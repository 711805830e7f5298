"""The Speed tab: a run's findings, the parts of its steps, its ranks side by side, and its flame graph."""

from __future__ import annotations

from typing import Any

from fastapi import APIRouter, Response

from mldiag.analysis.clues.subjects import subject_of_finding
from mldiag.analysis.findings.explanation import Explanation
from mldiag.console.api.findings import explanation_of
from mldiag.console.pages.run import run_tab
from mldiag.console.request_context import Context
from mldiag.model.step_parts import PARTS
from mldiag.viewers.located import LocatedAttempt

router = APIRouter()


@router.get("/runs/{run}/speed")
async def speed(context: Context) -> Response:
    def extra_values(chosen: LocatedAttempt) -> dict[str, Any]:
        explanation = explanation_of(context, chosen, may_read_traces=True)
        return {
            "explanation": explanation,
            "charts": [
                subject_of_finding(each, explanation, chosen.attempt, chosen.profiles)
                for each in explanation.findings
            ],
            "step": _in_order(explanation.step),
            "hidden": _mean_hidden(explanation),
            "slow_ranks": _slow_ranks(explanation),
            "ranks": sorted(
                {rank for status in chosen.writers for rank in status.ranks}
                | {each.rank for each in explanation.ranks}
            ),
        }

    return await run_tab(context, "speed.html", extra_values)


def _in_order(seconds: dict[str, float]) -> dict[str, float]:
    return {part: seconds[part] for part in PARTS if seconds.get(part, 0.0) > 0}


def _mean_hidden(explanation: Explanation) -> dict[str, float]:
    """Returns the host's work that the device hides in a step, averaged over the ranks."""
    ranks = explanation.ranks
    return _in_order({part: sum(each.hidden.get(part, 0.0) / len(ranks) for each in ranks) for part in PARTS})


def _slow_ranks(explanation: Explanation) -> list[int]:
    """Returns the ranks that findings blame for lost time. The longest step would not tell: ranks wait."""
    blamed = (finding.rank for finding in explanation.findings if finding.share)
    return list(dict.fromkeys(rank for rank in blamed if rank is not None))
