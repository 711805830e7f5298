"""Parses YAML, keeping every value as the text that was typed.

YAML's own types would make ``off`` False, ``0100`` 64 and ``1:30`` 90, and would drop a repeated key.
"""

from __future__ import annotations

import contextlib
import re
from typing import Any

import yaml

from mldiag.model.errors import SettingError
from mldiag.plans.spelling import DASHES, shown

MAX_VALUES = 10_000
MAX_CHARACTERS = 200_000
MAX_DEPTH = 10
_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"


class _Loader(yaml.SafeLoader):
    """A safe loader that refuses deep nesting early."""

    def fetch_flow_collection_start(self, TokenClass: Any) -> None:
        if self.flow_level > MAX_DEPTH:  # the scanner's time grows with the square of the depth
            raise SettingError(f"A plan has {MAX_DEPTH} levels at most.")
        super().fetch_flow_collection_start(TokenClass)


def parse_yaml(text: str) -> object:
    text = re.sub(rf"(?m)^([ \t]*)[{DASHES}](?=\s)", r"\1-", text)
    documents = [node for node in _compose(text) if node.tag != _NULL]
    if len(documents) > 1:
        raise SettingError(f"{_line(documents[1])}: A second document begins. A file holds one plan.")
    return _Expansion().data(documents[0], 0) if documents else None


def _compose(text: str) -> list[yaml.Node]:
    # YAML forbids tabs. Each level of a plan has keys of its own, so a wrong width cannot go unnoticed.
    for width in (4, 8) if "\t" in text else ():
        with contextlib.suppress(yaml.YAMLError):
            return list(yaml.compose_all(text.expandtabs(width), _Loader))
    try:
        return list(yaml.compose_all(text.expandtabs(2), _Loader))
    except SettingError:
        raise
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line if error.problem_mark else 0
        line = "".join(text.split("\n")[number : number + 1]).strip()
        starred = re.search(r"(^-|[:\[,])\s*\*", line)
        fix = "Put quotes around a value that starts with *" if starred else "Check indentation and quotes"
        problem = f"line {number + 1} is not valid YAML ({error.problem})"
        raise SettingError(f"{problem}. {fix}: {shown(line)}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        raise SettingError(f"It is not valid YAML: {str(error).splitlines()[0]}.") from None


def _line(node: yaml.Node) -> str:
    return f"line {node.start_mark.line + 1}"


class _Expansion:
    """Turns nodes into data within size limits, since a few aliases can expand to billions of values."""

    def __init__(self) -> None:
        self._values = self._characters = 0

    def data(self, node: yaml.Node, depth: int) -> object:
        self._values += 1
        self._characters += len(node.value)
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS or depth > MAX_DEPTH:
            raise SettingError(
                f"With its aliases written out, a plan has at most {MAX_VALUES:,} values, "
                f"{MAX_CHARACTERS:,} characters and {MAX_DEPTH} levels."
            )
        if not node.tag.startswith("tag:yaml.org,2002:") or "python/" in node.tag:
            raise SettingError(f"{_line(node)}: A plan has no tags such as {shown(node.tag)}. Remove it.")
        if isinstance(node, yaml.SequenceNode):
            return [self.data(item, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, depth + 1)
        return None if node.tag == _NULL else node.value

    def _mapping(self, node: yaml.MappingNode, depth: int) -> dict[str, object]:
        own: dict[str, object] = {}
        merged: dict[str, object] = {}
        for key_node, value_node in node.value:
            key, value = str(self.data(key_node, depth)), self.data(value_node, depth)
            sources: list[Any] = value if isinstance(value, list) else [value]
            if key_node.tag == _MERGE and all(isinstance(source, dict) for source in sources):
                for source in sources:
                    merged = {**source, **merged}
            elif key in own:
                raise SettingError(
                    f"{_line(key_node)}: The key {shown(key)} is given twice. Keep one, or begin the next "
                    "rule with a dash."
                )
            else:
                own[key] = value
        return {**merged, **own}
