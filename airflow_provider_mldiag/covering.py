"""Turns a task that is already in its DAG into one of mldiag's.

Only its class changes, to one of the same name that has mldiag's operator in front. So its id, arguments,
callbacks, dependencies and every reference to it stay as they are.
"""

from __future__ import annotations

import functools
import inspect
import json
from collections.abc import Mapping
from typing import Any

from airflow.providers.standard.operators.bash import BashOperator
from airflow.providers.standard.operators.python import (
    ExternalPythonOperator,
    PythonOperator,
    PythonVirtualenvOperator,
)

from airflow_provider_mldiag import compat
from airflow_provider_mldiag.operators.base import TEMPLATE_FIELDS, DiagnosedOperator, check_arguments
from airflow_provider_mldiag.operators.bash import MLDiagBashOperator
from airflow_provider_mldiag.operators.python import MLDiagPythonOperator
from mldiag.plans.task_plan import TaskPlan


def is_covered(task: Any) -> bool:
    return issubclass(compat.operator_class(task), DiagnosedOperator)


def obstacle(task: Any) -> str | None:
    """Why ``cover`` cannot take the task, as the end of "it ..."."""
    kind = compat.operator_class(task)
    if is_covered(task):
        return None
    if issubclass(kind, (PythonVirtualenvOperator, ExternalPythonOperator)):
        return f"runs in another interpreter ({task.operator_name}). Start its script from a Bash task."
    if not issubclass(kind, (BashOperator, PythonOperator)):
        return f"is not a Bash or Python task ({task.operator_name})."
    if issubclass(kind, BashOperator) and kind.subprocess_hook is not BashOperator.subprocess_hook:
        return f"starts its command in a way of its own ({task.operator_name})."
    taken = {*compat.arguments(task), *compat.mapped_names(task), *_names_in(kind)}
    if clash := next((name for name in TEMPLATE_FIELDS if name in taken), None):
        return f"has a {clash} of its own, and mldiag's operators need that name ({task.operator_name})."
    return None


def cover(task: Any, shared: Mapping[str, Any], plan: TaskPlan | None) -> None:
    """The task's own arguments win over ``default_args``, and those over ``shared``."""
    if not is_covered(task):
        compat.change_class(task, _covered_class(compat.operator_class(task)), TEMPLATE_FIELDS)
    defaults = compat.default_arguments(task)
    for name in TEMPLATE_FIELDS:
        if name not in compat.mapped_names(task) and compat.arguments(task).get(name) is None:
            value = defaults[name] if defaults.get(name) is not None else shared[name]
            check_arguments({name: value})
            compat.set_argument(task, name, value)
    if plan is not None:  # as text, because Airflow stores a mapped task's arguments
        compat.set_argument(task, "_mldiag_plan", json.dumps(plan.to_data()))


@functools.cache
def _names_in(kind: type) -> frozenset[str]:
    """With its constructors' parameters, since a mapped task has no instance yet."""
    constructors = (vars(each)["__init__"] for each in kind.__mro__[:-1] if "__init__" in vars(each))
    parameters = {name for each in constructors for name in inspect.signature(each).parameters}
    return frozenset(TEMPLATE_FIELDS) & {*dir(kind), *parameters}


@functools.cache
def _covered_class(original: Any) -> Any:
    ours: Any = MLDiagBashOperator if issubclass(original, BashOperator) else MLDiagPythonOperator
    members = {
        "__module__": original.__module__,
        "__doc__": original.__doc__,
        # pickle would look the class up by its name, and find the original.
        "__reduce_ex__": lambda self, _protocol: (_blank, (original,), self.__getstate__()),
        "template_fields": (*original.template_fields, *TEMPLATE_FIELDS),
        "template_fields_renderers": {**original.template_fields_renderers, "run_config": "json"},
    }
    return type(original)(original.__name__, (ours, original), members)


def _blank(original: Any) -> Any:
    return object.__new__(_covered_class(original))
