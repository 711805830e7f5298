"""The public functions for comparing runs and splitting up their time."""

from __future__ import annotations

import os

from mldiag.analysis.performance.baselines import Baselines
from mldiag.analysis.performance.comparison import Comparison
from mldiag.analysis.performance.rates import StepWork
from mldiag.analysis.performance.run_goodput import (
    PipelineRunGoodput,
    RunGoodput,
    pipeline_run_goodput,
    run_goodput,
)
from mldiag.model.quantities import parse_number
from mldiag.settings import Settings, load_settings
from mldiag.store.catalog import open_store
from mldiag.store.lineage import pipeline_run_around
from mldiag.store.run import Run

_Store = str | os.PathLike[str] | None


def compare(base: Run | str, run: Run | str, store: _Store = None) -> Comparison:
    """Compare a run with a baseline: is it slower or faster, why, and what changed?

    :param base: The baseline: a run, its id or name, ``"last-good"`` or ``"pinned"``.
    :param run: The run to examine, or its id or name, or ``"latest"``.
    :param store: The store's path or URL. By default, the configured store.
    :return: The comparison, with its ``verdict``, ``step_time_ratio``, ``causes`` and ``summary``.
    :raises NotFoundError: If the store has no such run.
    :raises StoreError: If the store cannot be read.
    """
    return Baselines(*_open_run(run, store)).judge(base).comparison


def goodput(
    run: Run | str,
    store: _Store = None,
    *,
    examples_per_step: float | None = None,
    flops_per_step: float | None = None,
    peak_tflops: float | None = None,
    device_count: int | None = None,
) -> RunGoodput:
    """Split a run's wall time into productive steps, start-up, input wait and the like.

    The keyword arguments override the values in the run's config.

    :param run: The run, or its id or name, or ``"latest"``.
    :param store: The store's path or URL. By default, the configured store.
    :param examples_per_step: Examples in one step over all ranks, for the throughput.
    :param flops_per_step: Floating-point operations in one step over all ranks, for TFLOPS and MFU.
    :param peak_tflops: One device's peak TFLOPS, for MFU.
    :param device_count: The number of devices in the whole job, for MFU.
    :return: The ``parts`` in seconds, the ``productive_share`` and the ``rates``.
    :raises SettingError: If a keyword argument is not a number above zero.
    :raises NotFoundError: If the store has no such run.
    :raises StoreError: If the store cannot be read.
    """
    given = (examples_per_step, flops_per_step, peak_tflops, device_count)
    work = StepWork(*(value if value is None else parse_number(value) for value in given))
    opened, settings = _open_run(run, store)
    return run_goodput(opened, work, settings.peak_tflops)


def pipeline_goodput(run: Run | str, store: _Store = None) -> PipelineRunGoodput:
    """Split up the wall time of all the runs in one pipeline run.

    :param run: Any run of that pipeline run, or its id or name, or ``"latest"``.
    :param store: The store's path or URL. By default, the configured store.
    :return: The summed ``parts`` in seconds, the ``elapsed`` time, and each run's own goodput in ``runs``.
    :raises NotFoundError: If the store has no such run.
    :raises StoreError: If the store cannot be read.
    """
    opened, settings = _open_run(run, store)
    runs = pipeline_run_around(opened, settings.store, settings.allowed_stores)
    return pipeline_run_goodput([run_goodput(r, None, settings.peak_tflops) for r in runs])


def _open_run(run: Run | str, store: _Store) -> tuple[Run, Settings]:
    opened = open_store(store).run(run) if isinstance(run, str) else run
    return opened, load_settings({"store": store or opened.store})
