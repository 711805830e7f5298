"""Reads a plan file in YAML, TOML or JSON as plain data."""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path
from typing import Any

from mldiag.model.errors import SettingError
from mldiag.plans.spelling import missing_extra, shown
from mldiag.text import decode_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_BYTES = 100_000
# What word processors, input methods and web pages put in place of plain characters.
_TYPOGRAPHY = str.maketrans(
    {
        **dict.fromkeys("\xa0\u2007\u2009\u202f\u3000", " "),
        **dict.fromkeys("\u201c\u201d\u201e", '"'),
        **dict.fromkeys("\u2018\u2019", "'"),
        **dict.fromkeys("\u200b\ufeff"),
        **{chr(code + 0xFEE0): chr(code) for code in range(0x21, 0x7F)},  # full-width forms
    }
)


def read_data(path: Path) -> object:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise SettingError(f"Cannot read the plan file: {error.strerror}.") from None
    if len(raw) > MAX_BYTES:
        raise SettingError(f"A plan file holds {MAX_BYTES:,} bytes at most. Use * for many tasks.")
    try:
        text = decode_text(raw, errors="strict")
    except UnicodeDecodeError:
        raise SettingError("It is not text in a known encoding. Save it as UTF-8.") from None
    text = re.sub(r"\r+\n|\r", "\n", text).rstrip("\x1a\0").translate(_TYPOGRAPHY)
    text = re.sub(r"(?m)^```\w*[ \t]*$", "", text)  # copied from Markdown with its fence
    suffixes = [suffix.lower() for suffix in reversed(path.suffixes)]  # Notepad saves plan.toml.txt
    parse = next((_PARSERS[suffix] for suffix in suffixes if suffix in _PARSERS), _yaml)
    try:
        return parse(text)
    except RecursionError:
        raise SettingError("It is nested too deeply to be a plan.") from None


def _yaml(text: str) -> object:
    try:
        from mldiag.plans.yaml_text import parse_yaml
    except ImportError:
        raise missing_extra("A plan in YAML", "PyYAML") from None
    return parse_yaml(text)


def _toml(text: str) -> object:
    try:
        return tomllib.loads(text, parse_float=_number)
    except ValueError as error:
        raise SettingError(
            f'It is not valid TOML: {error}. Write each key once, with text in quotes: profile = "100-110".'
        ) from None


def _json(text: str) -> object:
    try:
        return json.loads(text, object_pairs_hook=_unique, parse_float=_number, parse_int=str)
    except json.JSONDecodeError as error:
        raise SettingError(
            f"It is not valid JSON: {error}. Text needs double quotes, and JSON has no comments and no "
            "comma after a last item."
        ) from None


def _number(text: str) -> str:
    """Return a number as text, with whole ones as integers: programs write 100 as 100.0 or 1e2."""
    number = float(text)
    return str(int(number)) if number.is_integer() else str(number)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for key, value in pairs:
        if key in found:
            raise SettingError(f"The key {shown(key)} is given twice. Keep one.")
        found[key] = value
    return found


_PARSERS = {".yaml": _yaml, ".yml": _yaml, ".toml": _toml, ".json": _json}
