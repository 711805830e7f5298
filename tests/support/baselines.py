"""Shortcuts for running a gate and finding a baseline in the default store."""

import mldiag
from mldiag.analysis.performance.gates import run_gate
from mldiag.model.margins import parse_margins
from mldiag.settings import load_settings


def gate(run_id, rejects_as="gate", baseline=None, **margins):
    run = mldiag.open_store().run(run_id)
    return run_gate(
        [run], load_settings(), parse_margins(**margins or {"slower": "10%"}), baseline, rejects_as
    )


def base_of(run_id, word="last-good", store=None):
    base = mldiag.compare(word, run_id, store).base
    return base and base.id
