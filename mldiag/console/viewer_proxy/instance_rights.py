"""Decides which instances a user may see and change."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any

from mldiag.console.rendering import Notice
from mldiag.console.request_context import RequestContext
from mldiag.console.state import Console
from mldiag.model.errors import NotFoundError
from mldiag.viewers.instance import Instance, instance_json
from mldiag.viewers.manager import InstanceManager
from mldiag.viewers.naming import listed_titles


def instances_of(console: Console) -> InstanceManager:
    return InstanceManager(console.settings, console.options)


class InstanceRights:
    """One user's rights on the instances, cached for one request. Its methods block."""

    def __init__(self, context: RequestContext) -> None:
        self._principal, self._instances = context.principal, context.service(instances_of)
        self._may_read = functools.cache(context.principal.may_read)
        self._may_edit = functools.cache(context.principal.may_edit)

    def accessible(self) -> list[Instance]:
        return list(filter(self._instances.is_allowed, self._instances.list_all()))

    def may_view(self, instance: Instance) -> bool:
        return all(map(self._may_read, instance.pipelines))

    def owns(self, instance: Instance) -> bool:
        return instance.owner == self._principal.name

    def may_change(self, instance: Instance) -> bool:
        return self.owns(instance) or self._principal.is_admin or all(map(self._may_edit, instance.pipelines))

    def find(self, instance_id: str, change: bool = False) -> Instance:
        """Returns an instance by id. An owner finds one even without read rights, so as to delete it."""
        for instance in self.accessible():
            if instance.id == instance_id and (self.owns(instance) or self.may_view(instance)):
                if change and not self.may_change(instance):
                    text = f"It is {instance.owner}'s. Changing it needs the right to edit its pipelines."
                    raise Notice("No access", text, status=403)
                return instance
        raise NotFoundError(f"There is no instance {instance_id!r}.")

    def describe(self, instances: Iterable[Instance]) -> list[dict[str, Any]]:
        """Returns JSON data for each instance, without the runs that the user may not read."""
        hidden: dict[str, Any] = {"title": "Runs that cannot be shown here", "runs": []}
        hidden |= dict.fromkeys(("url", "link", "ending"))
        instances = list(instances)
        titles = listed_titles(list(filter(self.may_view, instances)))
        return [
            {
                **instance_json(each),
                "title": titles.get(each.id),
                "url": each.address,
                "link": each.link,
                "may_change": self.may_change(each),
                **({} if self.may_view(each) else hidden),
            }
            for each in instances
        ]
