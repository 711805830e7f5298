"""Explains a run from what its store holds."""

from __future__ import annotations

from mldiag.analysis.findings.explanation import Explanation, explain, measurements_of
from mldiag.analysis.findings.measurements import Measurements
from mldiag.analysis.traces.stored import summaries_with_parts
from mldiag.model.stack_samples import StackSamples
from mldiag.store.run import Run


def explain_run(run: Run, attempt: str | int | None = None) -> Explanation:
    """Explains one attempt; by default, the last. Raises StoreError or NotFoundError."""
    return explain(stored_measurements(run, attempt))


def stored_measurements(run: Run, attempt: str | int | None = None) -> Measurements:
    """Returns what the rules look at in one attempt. Raises as ``explain_run`` does."""
    chosen = run.attempt(attempt).id
    done = [profile for profile in run.profiles if profile.attempt == chosen and profile.state == "done"]
    traces = summaries_with_parts(run, done[-1]) if done else []
    return measurements_of(run.writers(chosen), traces)


def stack_samples(run: Run, attempt: str | int | None = None, rank: int | None = None) -> list[StackSamples]:
    """Returns the sampled stacks of one attempt, the lowest rank first. Raises as ``explain_run`` does."""
    writers = run.writers(run.attempt(attempt).id)
    # Each host has a file of its own, so the hosts of other ranks are not read.
    writers = [status for status in writers if rank in status.ranks] or writers
    found = (each for status in writers for each in run.source.info(status).stack_samples)
    return sorted((each for each in found if rank in (None, each.rank)), key=lambda each: each.rank)
