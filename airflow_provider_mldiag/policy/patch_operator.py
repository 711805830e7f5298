"""Turns a task that is already in its DAG into one of mldiag's.

Only its class changes, to one of the same name that has mldiag's operator in front. So its id, arguments,
callbacks, dependencies and every reference to it stay as they are.
"""

from __future__ import annotations

import copyreg
import dis
import functools
import inspect
import json
import sys
from collections.abc import Mapping
from typing import Any

from airflow_provider_mldiag import compat
from airflow_provider_mldiag.operators import bash, python, virtualenv
from airflow_provider_mldiag.operators.base import TEMPLATE_FIELDS, DiagnosedOperator, check_arguments
from airflow_provider_mldiag.version_compat import standard_in_use
from mldiag.plans.task_plan import TaskPlan

_PODS = "airflow.providers.cncf.kubernetes.operators"


def is_covered(task: Any) -> bool:
    return issubclass(compat.operator_class(task), DiagnosedOperator)


def obstacle(task: Any) -> str | None:
    """Why ``cover`` cannot take the task, as the end of "it ..."."""
    kind = compat.operator_class(task)
    if is_covered(task):
        return None
    if _ours_for(kind) is None:
        return f"is not a Bash, Python or pod task ({task.operator_name})."
    if _starts_its_own_way(kind):
        return f"starts its command in a way of its own ({task.operator_name})."
    taken = {*compat.arguments(task), *compat.mapped_names(task), *_names_in(kind)}
    if clash := min(taken & _names_of_ours(_ours_for(kind)), default=None):
        return f"has a {clash} of its own, and mldiag's operators need that name ({task.operator_name})."
    return None


def cover(task: Any, shared: Mapping[str, Any], plan: TaskPlan | None, by_policy: bool = False) -> None:
    """The task's own arguments win over ``default_args``, and those over ``shared``."""
    if not is_covered(task):
        compat.change_class(task, _covered_class(compat.operator_class(task), by_policy), TEMPLATE_FIELDS)
    # In a DAG that has never heard of mldiag, a default named profile or store is meant for something else.
    defaults = {} if by_policy else compat.default_arguments(task)
    for name in TEMPLATE_FIELDS:
        if name not in compat.mapped_names(task) and compat.arguments(task).get(name) is None:
            value = defaults[name] if defaults.get(name) is not None else shared.get(name)
            check_arguments({name: value})
            compat.set_argument(task, name, value)
    if plan is not None:  # as text, because Airflow stores a mapped task's arguments
        compat.set_argument(task, "_mldiag_plan", json.dumps(plan.to_data()))


@functools.cache
def _names_in(kind: type) -> frozenset[str]:
    """With what its code takes and assigns, since a mapped task has no instance yet."""
    names = set(dir(kind))
    for member in (member for each in kind.__mro__[:-1] for member in vars(each).values()):
        function = inspect.unwrap(member) if inspect.isfunction(member) else None
        if inspect.isfunction(function):
            if function.__name__ == "__init__":
                names |= {*inspect.signature(function).parameters}
            if not _names_of_ours(_ours_for(kind)).isdisjoint(function.__code__.co_names):
                names |= {
                    each.argval for each in dis.get_instructions(function) if each.opname == "STORE_ATTR"
                }
    return frozenset(names)


@functools.cache
def _names_of_ours(ours: type) -> frozenset[str]:
    """Those that we add, and not those of the parent that we override."""
    own = [each for each in ours.__mro__ if each.__module__.startswith("airflow_provider_mldiag.")]
    private = {name for each in own for name in vars(each) if name.startswith("_") and "__" not in name}
    inherited = {name for each in ours.__mro__ if each not in own for name in vars(each)}
    return frozenset({*TEMPLATE_FIELDS, *private} - inherited)


def _ours_for(kind: type) -> Any:
    """Our operator for its family. Where Airflow 2 has the family twice, the mixin serves the second."""
    for module, name, operator, mixin in (
        (
            "python",
            "PythonVirtualenvOperator",
            virtualenv.MLDiagPythonVirtualenvOperator,
            virtualenv.DiagnosedInterpreter,
        ),
        (
            "python",
            "ExternalPythonOperator",
            virtualenv.MLDiagExternalPythonOperator,
            virtualenv.DiagnosedInterpreter,
        ),
        ("python", "PythonOperator", python.MLDiagPythonOperator, python.DiagnosedCallable),
        ("bash", "BashOperator", bash.MLDiagBashOperator, bash.DiagnosedCommand),
    ):
        if issubclass(kind, standard_in_use(f"operators.{module}", name)):
            return operator if issubclass(kind, operator.__bases__[-1]) else mixin
    if (pods := sys.modules.get(f"{_PODS}.pod")) and issubclass(kind, pods.KubernetesPodOperator):
        from airflow_provider_mldiag.operators.kubernetes import MLDiagKubernetesPodOperator

        return MLDiagKubernetesPodOperator
    return None


def _starts_its_own_way(kind: Any) -> bool:
    hooks = [each.subprocess_hook for each in standard_in_use("operators.bash", "BashOperator")]
    if issubclass(kind, standard_in_use("operators.bash", "BashOperator")):
        return kind.subprocess_hook not in hooks
    # They derive from the pod operator, but leave the pods to a controller.
    return any(each.__module__ in (f"{_PODS}.job", f"{_PODS}.spark_kubernetes") for each in kind.__mro__)


@functools.cache
def _covered_class(original: Any, by_policy: bool) -> Any:
    members = {
        "_mldiag_by_policy": by_policy,
        "operator_extra_links": _links_of(original),
        "__module__": original.__module__,
        "__doc__": original.__doc__,
        # pickle would look the class up by its name, and find the original.
        "__reduce_ex__": lambda self, _protocol: (*_recipe(self, original, by_policy), self.__getstate__()),
        "template_fields": (*original.template_fields, *TEMPLATE_FIELDS),
        "template_fields_renderers": {**original.template_fields_renderers, "run_config": "json"},
    }
    return type(original)(original.__name__, (_ours_for(original), original), members)


def _links_of(original: Any) -> Any:
    own, ours = original.operator_extra_links, DiagnosedOperator.operator_extra_links
    if isinstance(own, property):
        return property(lambda task: (*own.__get__(task), *ours), own.fset)
    return (*own, *ours)


def _recipe(task: Any, original: Any, by_policy: bool) -> tuple[Any, tuple[Any, ...]]:
    if getattr(task, "_mldiag_pickles_unpatched", False):  # for an interpreter that may not have the provider
        return copyreg._reconstructor, (original, object, None)  # type: ignore[attr-defined]
    return _blank, (original, by_policy)


def _blank(original: Any, by_policy: bool = False) -> Any:
    return object.__new__(_covered_class(original, by_policy))
