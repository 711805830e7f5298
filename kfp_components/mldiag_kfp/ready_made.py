"""Runs the ready-made ``training`` component, whose run options are inputs of the step."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Mapping
from typing import Any, NoReturn

from mldiag.model.errors import SettingError
from mldiag.model.jsontext import plain_config
from mldiag.model.setting_values import is_set
from mldiag.probe.safety import say
from mldiag_kfp.launcher import parameters_in, run_step
from mldiag_kfp.options import STEP_SETTINGS, Options


def main(
    private_packages: str, options_text: str, artifact_uri: str, executor_input: str, *rest: str
) -> NoReturn:
    """Run the step. Compiled pipelines call this, so never change the arguments."""
    try:
        options = options_from_inputs(parameters_in(executor_input), options_text)
    except SettingError as error:
        say(str(error))
        sys.exit(2)
    run_step(options, private_packages, artifact_uri, executor_input, *rest)


def options_from_inputs(inputs: Mapping[str, Any], options_text: str = "{}") -> Options:
    """Return a ready-made component's options: its inputs, over what ``instrument`` has compiled in."""
    if not inputs:  # a required input is always there
        raise SettingError("The step's inputs cannot be read. Put no placeholder inside one's text.")
    compiled = Options.decode(options_text)
    text = {name: str(value) for name, value in inputs.items() if is_set(value)}
    own = Options(
        {name: text[name] for name in STEP_SETTINGS if name in text},
        plain_config(inputs.get("run_config")),
        tensorboard_image=text.get("tensorboard_image"),
    )
    return dataclasses.replace(
        own.over(compiled), image=text.get("image"), own_ui_metadata=compiled.own_ui_metadata
    )
