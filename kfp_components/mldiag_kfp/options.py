"""The options that a compiled step carries in its command, from ``instrument`` to the step's launcher."""

from __future__ import annotations

import dataclasses
import json
import os
import re
from dataclasses import dataclass, field
from typing import Any

from mldiag.job import SETTING_OPTIONS
from mldiag.model.errors import SettingError
from mldiag.model.jsontext import dumps, plain_config
from mldiag.model.profile_options import options_text
from mldiag.model.schedule_text import as_text
from mldiag.model.secrets import Masker
from mldiag.model.setting_values import is_set
from mldiag.model.user_texts import masked_tags_text
from mldiag.remote.bootstrap import checked_source
from mldiag.settings import SETTINGS, load_settings
from mldiag.store.formats.field_types import build

STEP_SETTINGS = (*SETTING_OPTIONS, "console_url")
_MAX_BYTES = 100_000  # Linux allows one argument 128 kB
# Text that KFP, Argo, Kubernetes or the local runner would rewrite inside an argument.
_REWRITTEN = re.compile(r"\$|(?<=\{)\{|(?<=python)3|(?<=/kfp)-")


@dataclass(frozen=True)
class Options:
    """What one step is told. Compiled pipelines hold it as JSON, so add fields, and never change one."""

    settings: dict[str, str] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)
    install_from: str | None = None
    tensorboard_image: str | None = None
    image: str | None = None
    own_ui_metadata: str | None = None  # the step's own output of that kind, if it has one
    plan: dict[str, Any] | None = None  # the data of this step's TaskPlan
    from_inputs: bool = False  # a ready-made component: its inputs are settings too

    def over(self, weaker: Options) -> Options:
        """Merge the user's choices, with these winning. ``image`` and ``own_ui_metadata`` are left unset."""
        plans = [plan for plan in (self.plan, weaker.plan) if plan]
        settings = {**weaker.settings, **self.settings}
        if "profile_options" in settings:
            settings["profile_options"] = options_text(
                [each.settings.get("profile_options") for each in (weaker, self)]
            )
        return Options(
            settings,
            {**weaker.config, **self.config},
            self.install_from or weaker.install_from,
            self.tensorboard_image or weaker.tensorboard_image,
            plan=max(plans, key=lambda plan: bool(plan["rules"]), default=None),
            from_inputs=self.from_inputs or weaker.from_inputs,
        )

    def encode(self) -> str:
        """Return JSON that survives as an argument of the step. Raises SettingError if it is too long."""
        text = dumps({name: value for name, value in dataclasses.asdict(self).items() if value})
        text = _REWRITTEN.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
        if len(text) > _MAX_BYTES:
            raise SettingError(
                f"run_config and the plan take {len(text):,} bytes, and a step's command has room for "
                f"{_MAX_BYTES:,}. Pass the config to mldiag.run(config=...) inside the step."
            )
        return text

    @classmethod
    def decode(cls, text: str) -> Options:
        data = json.loads(text)
        # Pipelines that were compiled earlier have these two beside the settings.
        moved = {name: data[name] for name in ("profile_options", "stop_on") if name in data}
        return build(cls, {**data, "settings": {**data.get("settings", {}), **moved}})


def holds_a_parameter(value: object) -> bool:
    """Return whether a value holds a pipeline parameter or a task's output, known only when the step runs."""
    return "{{channel:" in str(value)


def checked_options(
    settings: dict[str, object],
    run_config: object = None,
    install_from: object = None,
    tensorboard_image: str | None = None,
) -> Options:
    """Check a user's arguments, and mask secrets, since anyone who sees the pipeline can read the result."""
    given = {name: value for name, value in settings.items() if is_set(value)}
    config = plain_config(run_config)
    others = {"run_config": config, "install_from": install_from, "tensorboard_image": tensorboard_image}
    for name, value in {**given, **others}.items():
        if holds_a_parameter(value):
            raise SettingError(f"{name} holds a pipeline parameter or a task's output. Give a plain value.")
    load_settings(given)
    masker = Masker()
    masker.learn_environment(os.environ)
    masker.learn_config(config)
    parsed = {name: SETTINGS[name].metadata["parse"](value) for name, value in given.items()}
    if "tags" in given:
        parsed["tags"] = masked_tags_text(parsed["tags"], masker)
    if "store" in given:  # a path is left for the step to resolve
        _check_scheme(parsed["store"])
        parsed["store"] = as_text(given["store"])
    options = Options(
        parsed,
        masker.data(config),
        checked_source(str(install_from).strip()) if is_set(install_from) else None,
        tensorboard_image,
    )
    options.encode()  # checks the size
    return options


def _check_scheme(store: str) -> None:
    """Refuse an unknown scheme. Its driver need not be installed here, only in the image."""
    import fsspec

    scheme, is_url, _ = store.partition("://")
    if is_url and scheme not in {"minio", *fsspec.available_protocols(), *fsspec.registry}:
        raise SettingError(f"fsspec has no driver for {scheme}://. Use a folder, s3://, minio:// or gs://.")
