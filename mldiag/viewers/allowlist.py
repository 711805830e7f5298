"""Building blocks for the lists of requests and parameters that may reach a viewer."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

Check = Callable[[str], bool]


class RequestRefused(Exception):
    """A request is not on the allowlist. The message says why."""


@dataclass(frozen=True)
class AllowedRoute:
    """A path that may be forwarded, with a check for each parameter that may go with it."""

    path: str  # a pattern for the whole path, decoded and without the first slash
    # Pages and assets are the viewer's own. Data is what a training job wrote, and must never run.
    kind: Literal["page", "asset", "data"]
    parameters: Mapping[str, Check]
    post: bool = False


def page(path: str, **parameters: Check) -> AllowedRoute:
    return AllowedRoute(path, "page", parameters)


def asset(path: str, **parameters: Check) -> AllowedRoute:
    return AllowedRoute(path, "asset", parameters)


def data(path: str, post: bool = False, /, **parameters: Check) -> AllowedRoute:
    return AllowedRoute(path, "data", parameters, post)


def any_text(value: str) -> bool:
    return True


def word(value: str) -> bool:
    return bool(re.fullmatch(r"[\w.+-]*", value, re.ASCII)) and ".." not in value


def file_name(value: str) -> bool:
    return not re.search(r"[/\\\x00-\x1f]|\.\.", value)


def relative_path(value: str) -> bool:
    return not (re.search(r"^[/~]|[:\\\x00-\x1f]", value) or ".." in value.split("/"))


def one_of(*values: str) -> Check:
    return values.__contains__


def match_route(
    routes: Iterable[AllowedRoute], method: str, path: str, parameters: Iterable[tuple[str, str]]
) -> tuple[AllowedRoute, list[tuple[str, str]]]:
    """Returns the matching route and the parameters to forward. Raises RequestRefused.

    Other parameters are dropped, not refused, because the viewers' pages keep their own state in the URL.
    """
    route = next((each for each in routes if re.fullmatch(each.path, path, re.ASCII)), None)
    if route is None or not (method == "GET" or (method == "POST" and route.post)):
        raise RequestRefused("the console does not pass this request on to a viewer.")
    passed = [(name, value) for name, value in parameters if name in route.parameters]
    for name, value in passed:
        if not route.parameters[name](value):
            raise RequestRefused(f"this value of {name} could reach outside the runs that the viewer shows.")
    return route, passed
