"""The public functions for explaining runs, comparing them and splitting up their time."""

from __future__ import annotations

import os
from collections.abc import Iterable

from mldiag.analysis.findings.explanation import Explanation
from mldiag.analysis.findings.stored import explain_run
from mldiag.analysis.findings.trace_files import explain_trace_files
from mldiag.analysis.performance.baselines import Baselines
from mldiag.analysis.performance.comparison import Comparison
from mldiag.analysis.performance.rates import StepWork
from mldiag.analysis.performance.run_goodput import (
    PipelineRunGoodput,
    RunGoodput,
    pipeline_run_goodput,
    run_goodput,
)
from mldiag.model.errors import SettingError
from mldiag.model.quantities import parse_number
from mldiag.settings import Settings, load_settings
from mldiag.store.catalog import open_store
from mldiag.store.pipeline_runs import pipeline_run_around
from mldiag.store.run import Run

_Path = str | os.PathLike[str]
_Store = _Path | None


def explain(run: Run | str, store: _Store = None, *, attempt: str | int | None = None) -> Explanation:
    """Say why a run is slow, and what to change.

    :param run: The run, or its id or name, or ``"latest"``.
    :param store: The store's path or URL. By default, the configured store.
    :param attempt: An attempt's id, or its number from 1. By default, the last.
    :return: The ``findings``, largest first, the seconds of each part of a ``step``, and the ``ranks``.
    :raises NotFoundError: If the store has no such run or attempt.
    :raises StoreError: If the store cannot be read.
    """
    return explain_run(open_store(store).run(run) if isinstance(run, str) else run, attempt)


def explain_traces(paths: _Path | Iterable[_Path]) -> Explanation:
    """Say why the job that wrote some traces is slow, and what to change. It needs no run and no store.

    :param paths: A PyTorch trace (``.json`` or ``.json.gz``) or an XPlane (``.xplane.pb``), or one for each
        rank of the same job.
    :return: The same as ``explain``, with the share of the traced time that is ``device_idle``.
    :raises MLDiagError: If there is no file, or one cannot be read as a trace.
    """
    files = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not files:
        raise SettingError("There is no trace to explain. Give the path of at least one file.")
    return explain_trace_files(files)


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
