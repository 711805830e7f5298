"""The instances as one visitor may see and change them."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

from mldiag.console.rendering import Notice
from mldiag.console.request_context import RequestContext
from mldiag.console.state import Console
from mldiag.model.errors import NotFoundError
from mldiag.viewers.instance import Instance, overview
from mldiag.viewers.instances import Instances


def instances_of(console: Console) -> Instances:
    return Instances(console.settings, console.options)


class InstanceRights:
    """For one request. Its methods block."""

    def __init__(self, visit: RequestContext) -> None:
        self._visitor, self._instances = visit.visitor, visit.console.part(instances_of)
        self._may_read = functools.cache(visit.visitor.may_read)
        self._may_edit = functools.cache(visit.visitor.may_edit)

    def within_reach(self) -> list[Instance]:
        return list(filter(self._instances.reaches, self._instances.everything()))

    def may_view(self, instance: Instance) -> bool:
        return all(map(self._may_read, instance.pipelines))

    def owns(self, instance: Instance) -> bool:
        return instance.owner == self._visitor.name

    def may_change(self, instance: Instance) -> bool:
        return self.owns(instance) or self._visitor.is_admin or all(map(self._may_edit, instance.pipelines))

    def find(self, instance_id: str, change: bool = False) -> Instance:
        """Owners find even what they may no longer view, or it would hold their room for good."""
        for instance in self.within_reach():
            if instance.id == instance_id and (self.owns(instance) or self.may_view(instance)):
                if change and not self.may_change(instance):
                    text = f"It is {instance.owner}'s. Changing it needs the right to edit its pipelines."
                    raise Notice("No access", text, status=403)
                return instance
        raise NotFoundError(f"There is no instance {instance_id!r}.")

    def describe(self, instances: Iterable[Instance]) -> list[dict[str, Any]]:
        hidden: dict[str, Any] = {
            "title": "Runs that cannot be shown here",
            "runs": [],
            "url": None,
            "link": None,
            "ending": None,
        }
        return [
            {
                **overview(each),
                "url": each.address,
                "link": each.link,
                "may_change": self.may_change(each),
                **({} if self.may_view(each) else hidden),
            }
            for each in instances
        ]
