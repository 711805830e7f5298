"""Renders the templates in a task's ``run_config``, and leaves everything else in it as it was typed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from mldiag.model.config_values import config_value


def rendered_config(value: Any, render: Callable[[Any], Any], is_nested: bool = False) -> Any:
    """Return the config with its templates rendered by ``render``, the operator's own method.

    Applied to all text, that would turn "1.10" into 1.1 in a DAG with ``render_template_as_native_obj``.
    """
    if type(value) is dict:
        return {key: rendered_config(item, render, True) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(rendered_config(item, render, True) for item in value)
    if not (isinstance(value, str) and is_nested):  # the whole config may be one template, or a dict's text
        return render(value)
    if "{{" not in value and "{%" not in value:
        return value
    result = render(value)
    if type(result) in (int, float):
        # Native rendering has made a number. With a letter in front, the template gives the text instead.
        return config_value(render(f"x{value}")[1:].strip())
    return result
