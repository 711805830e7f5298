"""``instrument``: returns a copy of a component or pipeline whose steps are recorded as runs."""

from __future__ import annotations

import functools
import os
import sys
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

from mldiag.model.errors import SettingError
from mldiag.plans.patterns import PipelineTask
from mldiag.plans.plan import Plan, PlanSource, load_plan
from mldiag_kfp.compile_time import kfp_internals
from mldiag_kfp.compile_time.pipeline_ir import NO_COMMAND, pipeline_tasks, wrap_pipeline
from mldiag_kfp.compile_time.plans import review_for_component, review_for_pipeline, with_plan
from mldiag_kfp.compile_time.step_command import wrap
from mldiag_kfp.options import STEP_SETTINGS, Options, checked_options


def instrument(
    component_or_pipeline: Any = None,
    /,
    *,
    plan: PlanSource | None = None,
    profile: str | int | None = None,
    profile_ranks: str | int | Iterable[int] | None = None,
    profile_options: str | Mapping[str, object] | Iterable[str] | None = None,
    run_config: object = None,
    store: str | os.PathLike[str] | None = None,
    summary_dir: str | os.PathLike[str] | None = None,
    console_url: str | None = None,
    install_from: str | os.PathLike[str] | None = None,
    tensorboard_image: str | None = None,
    tasks: str | Iterable[str] | None = None,
    stop_on: str | Iterable[str] | None = None,
    tags: str | Iterable[str] | None = None,
) -> Any:
    """Return a copy of a component or pipeline whose steps are recorded as runs.

    It is also a decorator, to put above KFP's own. What a step was given itself wins over what its pipeline
    is given. Values are plain ones, not pipeline parameters.

    :param component_or_pipeline: What to instrument. Leave it out to get a decorator.
    :param plan: A ``mldiag.Plan``, a mapping or a file. A relative path starts at the calling file.
    :param profile: When to profile, such as auto, 100-110 or 'after 1h for 20s'.
    :param profile_ranks: Ranks to profile: a list or all.
    :param profile_options: Profiler options, such as memory,shapes.
    :param run_config: A mapping or dataclass to store as the config.
    :param store: Where runs go: a folder or a bucket URL.
    :param summary_dir: Where the script writes TensorBoard events.
    :param stop_on: Alerts that stop the job: hang, non_finite_loss or both.
    :param tags: Tags for the run: a list, or a text with commas.
    :param console_url: The address of the console that links lead to.
    :param install_from: A wheel or git URL to install mldiag from, for images that lack it.
    :param tensorboard_image: The image that KFP's TensorBoard button starts.
    :param tasks: The names or display names of the tasks to wrap, with ``*`` as a wildcard. By default, all.
    :return: The copy, which has one more input, ``mldiag_profile``.
    :raises SettingError: For a wrong plan or value.
    """
    settings = {name: value for name, value in locals().items() if name in STEP_SETTINGS}
    options = checked_options(settings, run_config, install_from, tensorboard_image)
    patterns = None if tasks is None else [tasks] if isinstance(tasks, str) else list(tasks)
    if patterns is not None and not (patterns and all(isinstance(pattern, str) for pattern in patterns)):
        raise SettingError('tasks takes one or more names, such as "train" or ["train-*", "evaluate"].')
    loaded = None if plan is None else load_plan(plan, beside=sys._getframe(1).f_globals.get("__file__"))
    if component_or_pipeline is None:
        return lambda target: with_options(target, options, patterns, loaded)
    return with_options(component_or_pipeline, options, patterns, loaded)


def with_options(target: Any, options: Options, patterns: list[str] | None, plan: Plan | None) -> Any:
    """Instrument a component or pipeline with arguments that have been checked."""
    if not kfp_internals.is_component(target):
        raise TypeError(
            f"instrument takes a KFP component or pipeline, not a {type(target).__name__}. Put @instrument "
            "above @dsl.component or @dsl.pipeline, or write instrument(train)(...) inside a pipeline."
        )
    if kfp_internals.is_pipeline(target):
        if plan is not None:
            # Steps without a command get their warning later, when the pipeline is wrapped.
            tasks = pipeline_tasks(kfp_internals.compiled(target), patterns)
            _warn(text for text in review_for_pipeline(plan, tasks) if patterns or NO_COMMAND not in text)
        rewrite = functools.partial(
            wrap_pipeline, options=options, patterns=patterns, plan=plan, override=False
        )
        return kfp_internals.rewritten_pipeline(target, rewrite)
    if patterns is not None:
        raise SettingError(f"tasks chooses among a pipeline's tasks, and {target.name} is one component.")
    command, image, outputs = kfp_internals.container_of(target)
    if not command:
        raise SettingError(f"The component {target.name} {NO_COMMAND}")
    if plan is not None:
        _warn(review_for_component(plan, PipelineTask(target.name)))
    options = with_plan(options, plan, PipelineTask(target.name))
    rewrite = functools.partial(wrap_pipeline, options=options, patterns=None, plan=None, override=True)
    return kfp_internals.rewritten_component(
        target, wrap(command, image, outputs, options, override=True), rewrite
    )


def _warn(texts: Iterable[str]) -> None:
    for text in texts:
        warnings.warn(text, stacklevel=4)
