"""``instrument``."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable
from typing import Any

from mldiag.model.errors import SettingError
from mldiag_kfp import compat
from mldiag_kfp.command import wrap
from mldiag_kfp.options import Options, checked_options
from mldiag_kfp.pipeline_ir import NO_COMMAND, wrap_pipeline


def instrument(
    component_or_pipeline: Any = None,
    /,
    *,
    profile: str | int | None = None,
    profile_ranks: str | int | Iterable[int] | None = None,
    run_config: object = None,
    store: str | os.PathLike[str] | None = None,
    summary_dir: str | os.PathLike[str] | None = None,
    console_url: str | None = None,
    install_from: str | os.PathLike[str] | None = None,
    tensorboard_image: str | None = None,
    tasks: str | Iterable[str] | None = None,
) -> Any:
    """A copy of a component or pipeline whose steps are recorded as runs. Also a decorator, above KFP's own.

    ``install_from`` is a wheel or git URL, for images without mldiag. ``tasks`` chooses a pipeline's tasks
    by name or display name, with ``*`` as a wildcard. What a step was given itself wins over what its
    pipeline is given. Raises SettingError for a wrong schedule or setting.
    """
    settings = {
        "profile": profile,
        "profile_ranks": profile_ranks,
        "store": store,
        "summary_dir": summary_dir,
        "console_url": console_url,
    }
    options = checked_options(dict(settings), run_config, install_from, tensorboard_image)
    patterns = None if tasks is None else [tasks] if isinstance(tasks, str) else list(tasks)
    if patterns is not None and not (patterns and all(isinstance(pattern, str) for pattern in patterns)):
        raise SettingError('tasks takes one or more names, such as "train" or ["train-*", "evaluate"].')
    if component_or_pipeline is None:
        return lambda target: _instrument(target, options, patterns)
    return _instrument(component_or_pipeline, options, patterns)


def _instrument(target: Any, options: Options, patterns: list[str] | None) -> Any:
    if not compat.is_component(target):
        raise TypeError(
            f"instrument takes a KFP component or pipeline, not a {type(target).__name__}. Put @instrument "
            "above @dsl.component or @dsl.pipeline, or write instrument(train)(...) inside a pipeline."
        )
    is_pipeline = compat.is_pipeline(target)
    rewrite = functools.partial(wrap_pipeline, options=options, patterns=patterns, override=not is_pipeline)
    if is_pipeline:
        return compat.rewritten_pipeline(target, rewrite)
    if patterns is not None:
        raise SettingError(f"tasks chooses among a pipeline's tasks, and {target.name} is one component.")
    command, image, outputs = compat.container_of(target)
    if not command:
        raise SettingError(f"The component {target.name} {NO_COMMAND}")
    return compat.rewritten_component(target, wrap(command, image, outputs, options, override=True), rewrite)
