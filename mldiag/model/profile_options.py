"""The profiler's options, and their parsing. The defaults are those with the least overhead."""

from __future__ import annotations

import difflib
import json
import re
from dataclasses import dataclass
from typing import Any, Callable, Mapping

from mldiag.model.errors import SettingError
from mldiag.model.quantities import parse_bytes, parse_rise, parse_seconds, parse_switch

_FRAMEWORKS = {
    **{name: name for name in ("auto", "jax", "torch", "tensorflow")},
    "pytorch": "torch",
    "tf": "tensorflow",
}
_MAX_LENGTH = 2000


@dataclass(frozen=True)
class ProfileOptions:
    """How a capture is taken: which profiler, in how much detail, and within which limits."""

    framework: str = "auto"
    python: bool = False  # trace Python calls
    memory: bool = False  # record allocations
    shapes: bool = False  # record the shapes of inputs
    host_level: int = 2
    max_memory: int | None = None  # in bytes
    slowdown: float = 1.3  # the ratio of step times that counts as a slowdown
    cooldown: float = 600.0  # seconds without a capture after a slowdown


def parse_options(value: object) -> ProfileOptions:
    return ProfileOptions(**_parse_given(value))


def options_text(value: object) -> str:
    """Return options, given as a mapping, a list or text, as canonical text. The last of a name wins."""
    return ",".join(f"{name}={_format_value(setting)}" for name, setting in _parse_given(value).items())


def _format_value(setting: object) -> str:
    return f"{setting:f}".rstrip("0").rstrip(".") if isinstance(setting, float) else str(setting).lower()


def _parse_given(value: object) -> dict[str, Any]:
    given = {}
    for written, setting in _pairs(value):
        name = re.sub(r"[-\s]+", "_", written.strip().lower())
        if name not in _PARSERS:
            nearest = difflib.get_close_matches(name, _PARSERS, n=1, cutoff=0.5)
            hint = f"Did you mean {nearest[0]}?" if nearest else f"Known: {', '.join(_PARSERS)}."
            raise SettingError(f"There is no profiler option {written.strip()[:50]!r}. {hint}")
        try:
            given[name] = _PARSERS[name](setting)
        except SettingError as error:
            raise SettingError(f"Wrong profiler option {name}: {error}") from None
    return given


def _pairs(value: object) -> list[tuple[str, object]]:
    if isinstance(value, Mapping):
        return [(str(name), setting) for name, setting in value.items()]
    if isinstance(value, (list, tuple)):
        return [pair for item in value for pair in _pairs(item)]
    text = "" if value is None else str(value)
    if len(text) > _MAX_LENGTH:
        raise SettingError(f"The profiler options have {len(text)} characters; the limit is {_MAX_LENGTH}.")
    # A mapping or a list that went through a template arrives as its own text.
    items = (re.split("[=:]", item, maxsplit=1) for item in re.sub(r"""[][{}"']""", "", text).split(","))
    return [(item[0], item[1] if item[1:] else True) for item in items if "".join(item).strip()]


def _framework(value: object) -> str:
    name = str(value).strip().lower()
    if name not in _FRAMEWORKS:
        raise SettingError(f"Write jax, torch, tensorflow or auto, not {json.dumps(str(value))}.")
    return _FRAMEWORKS[name]


def _level(value: object) -> int:
    if str(value).strip() not in ("2", "3"):
        raise SettingError(f"Write 2, or 3 for more detail, not {value!r}.")
    return int(str(value))


_PARSERS: dict[str, Callable[[object], object]] = {
    "framework": _framework,
    "python": parse_switch,
    "memory": parse_switch,
    "shapes": parse_switch,
    "host_level": _level,
    "max_memory": parse_bytes,
    "slowdown": parse_rise,
    "cooldown": parse_seconds,
}
