"""Stores the tasks of pipeline runs, and stands in for what Airflow knows about them."""

import dataclasses
import time

from mldiag.analysis.pipelines.reader import PipelineRunReader
from mldiag.model.causes import CAUSE, verdict_of
from mldiag.model.identity import Pipeline
from mldiag.model.links import pipeline_run_page
from mldiag.model.orchestrated import OrchestratedTask
from mldiag.settings import load_settings
from mldiag.store.formats.records import Info
from tests.support.stored import Writer, task
from tests.support.timelines import EPOCH, NIGHT, Timeline, noisy

VISION = Pipeline("airflow", "default", "vision")
TONIGHT = EPOCH + 2 * NIGHT
PAGE = f"/{pipeline_run_page(VISION, 'night-2')}"
OUT_OF_MEMORY = verdict_of("device_oom", [], CAUSE)


def of_night(name, night=2, index=None):
    return task("vision", name, f"night-{night}", index)


def begin(store, name, night=2, after=0.0, index=None, number=1, info=None, **fields):
    """Begins a try ``after`` seconds into its night. It has queued for 10 s, and starts up for 5 s."""
    at = EPOCH + night * NIGHT + after
    info = dataclasses.replace(info or Info(), queued_at=at - 10)
    own = {"task": of_night(name, night, index), "attempt": f"try-{number}", "try_number": number}
    return Timeline(store, at=at, info=info, **own, **fields).wait(5)


def trained(store, name, night=2, seconds=0.1, state="succeeded", **more):
    """Stores a try of 200 steps, and returns its run's id."""
    more |= {"verdict": OUT_OF_MEMORY} if state == "failed" else {}
    return begin(store, name, night, **more).steps(noisy(seconds, seed=night)).wait(2).end(state)


def running(store, name, index=None, **fields):
    """Returns the writer of a try that began a minute ago."""
    return Writer(
        store, task=of_night(name, index=index), try_number=1, started_at=time.time() - 60, **fields
    )


def in_airflow(name, state, index=None, records_a_run=True, try_number=1, **fields):
    is_finished = state in ("success", "failed", "skipped", "upstream_failed")
    return OrchestratedTask(
        of_night(name, index=index), state, is_finished, records_a_run, try_number=try_number, **fields
    )


def reader_of(store, night=2, **settings):
    return PipelineRunReader(load_settings({"store": str(store), **settings}), VISION, f"night-{night}")


def read(store, *orchestrated, night=2):
    return reader_of(store, night).read(lambda: orchestrated)
