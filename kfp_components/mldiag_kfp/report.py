"""Runs the failure report's step: reads a pipeline run's failed steps from the store, with their causes."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mldiag.analysis.diagnosis.facts import Facts
from mldiag.analysis.diagnosis.rules import load_rules
from mldiag.analysis.diagnosis.stored import attempt_verdict
from mldiag.analysis.diagnosis.verdicts import diagnose
from mldiag.model.concurrency import each_of
from mldiag.model.links import pipeline_run_url, run_links
from mldiag.model.secrets import Masker
from mldiag.probe.safety import say
from mldiag.settings import Settings
from mldiag.store import pipeline_runs
from mldiag.store.backends.files import write_bytes
from mldiag.store.catalog import read_run
from mldiag.store.run import Run
from mldiag_kfp.artifacts import link, verdict_blocks
from mldiag_kfp.launcher import step_settings
from mldiag_kfp.options import Options
from mldiag_kfp.task_folder import TaskFolder

_MAX_WAIT = 150.0


def main(options_text: str, report_uri: str, report_path: str, final_status: Mapping[str, Any]) -> None:
    """Run the step. Compiled pipelines call this, so never change the arguments."""
    folder = TaskFolder.of(report_uri)
    settings = step_settings(Options.decode(options_text).settings, folder)
    page = pipeline_run_url(settings.console_url, folder.task(settings.deployment, None))
    blocks = _report(runs_of_pipeline_run(settings, folder, wait=True), page, settings, final_status)
    write_bytes(Path(report_path), "\n\n".join(blocks).encode(errors="backslashreplace") + b"\n")


def runs_of_pipeline_run(settings: Settings, folder: TaskFolder, *, wait: bool) -> list[Run]:
    """Return the runs of this step's pipeline run in the order they ended, optionally waiting for that."""
    runs = pipeline_runs.runs_of_pipeline_run(settings.store, folder.task(settings.deployment, None), None)
    return sorted(
        each_of(_wait_for_end, runs) if wait else runs, key=lambda run: run.ended_at or run.started_at
    )


def _wait_for_end(run: Run) -> Run:
    """Wait for a run's end. One whose pod was killed seems to be running until its heartbeat is stale."""
    deadline = time.monotonic() + _MAX_WAIT
    while run.state == "running":
        stale_at = max(status.heartbeat_at + status.stale_after for status in run.writers())
        if time.monotonic() + stale_at - time.time() > deadline:
            break
        time.sleep(min(10.0, max(0.5, stale_at - time.time())))
        run = read_run(run.source.files, run.id) or run
    return run


def _report(runs: list[Run], page: str, settings: Settings, final_status: Mapping[str, Any]) -> Iterator[str]:
    failed = [(run, verdict) for run in runs if (verdict := attempt_verdict(run, run.attempt()))]
    headline = f"{len(failed)} of {len(runs)} recorded steps failed"
    say(headline, f"the pipeline run: {page}")
    yield f"## {headline}"
    yield link("Open the pipeline run", page)
    for run, verdict in failed:
        url = run_links(settings.console_url, run.id).diagnostics
        name = run.name if run.name.isprintable() else ascii(run.name)
        say(f"step {name} failed: {url}", *verdict.lines())
        yield f"### {link(run.name, url)}"
        yield from verdict_blocks(verdict)
    if not failed and final_status.get("state") == "FAILED":
        explanation = "The pipeline failed in a step that is not instrumented, or whose pod never started."
        message = str(final_status.get("error_message") or "").encode(errors="replace")
        verdict = diagnose([message], Facts(), load_rules(), Masker())
        say(explanation, *verdict.lines())
        yield from (explanation, *verdict_blocks(verdict))
