"""Regular expressions that are compiled when first used.

Each Python process of a job imports this package as it starts, and most of them need few of its patterns.
"""

from __future__ import annotations

import re
from typing import Any, Tuple, cast

TextSpan = Tuple[int, int]


class _LazyPattern:
    """Stands in for a compiled pattern, and compiles it on first use."""

    def __init__(self, source: str) -> None:
        self._source = source

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        attribute = vars(self)[name] = getattr(re.compile(self._source), name)
        return attribute


def pattern(source: str) -> re.Pattern[str]:
    return cast("re.Pattern[str]", _LazyPattern(source))


def word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())
