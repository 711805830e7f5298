"""Reads keys and words however people type them, and says where in a plan an error is."""

from __future__ import annotations

import contextlib
import difflib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from mldiag.model.errors import SettingError

DASHES = "\u2010\u2011\u2012\u2013\u2014\u2212"
_JOINERS = re.compile(rf"[-_\s{DASHES}]+")


def plain(text: str) -> str:
    """Normalize a name: ignore case, and treat spaces, dashes and underscores alike."""
    return _JOINERS.sub("-", text.strip().casefold())


def nearest(written: str, known: Iterable[str], cutoff: float = 0.5) -> str | None:
    by_plain = {plain(name): name for name in known}
    found = difflib.get_close_matches(plain(written[:200]), by_plain, n=1, cutoff=cutoff)
    return by_plain[found[0]] if found else None


def shown(value: object) -> str:
    """Return a value's ``repr``, short enough for an error message."""
    text = repr(value)
    return text if len(text) <= 80 else text[:77] + "..."


def fields(value: object, keys: Sequence[str], example: str, misplaced: Sequence[str] = ()) -> dict[str, Any]:
    """Return a mapping with its keys spelled as in ``keys``. ``misplaced`` keys belong in a rule."""
    if not isinstance(value, Mapping):
        raise SettingError(f"Write keys and values, such as {example}, not {shown(value)}.")
    found: dict[str, Any] = {}
    for written, item in value.items():
        key = plain(str(written)).replace("-", "")
        if key in misplaced:
            raise SettingError(f"The key {key} belongs in a rule, under rules.")
        if key not in keys:
            guess = nearest(str(written), keys)
            hint = f"Did you mean {guess}?" if guess else f"Known: {', '.join(keys)}."
            if ":" in key:
                hint += " A colon needs a space after it."
            elif item is None:
                hint += " Between { and }, a value with a comma needs quotes."
            raise SettingError(f"There is no key {shown(written)}. {hint}")
        if key in found:
            raise SettingError(f"The key {key} is given twice. Keep one.")
        found[key] = item
    return found


@contextlib.contextmanager
def within(place: str) -> Iterator[None]:
    """Prefix ``place`` to the message of any SettingError raised inside."""
    try:
        yield
    except SettingError as error:
        raise type(error)(f"{place}: {error}") from None


def missing_extra(need: str, package: str) -> SettingError:
    return SettingError(
        f"{need} needs {package}. Install mldiag with its 'plans' extra, which 'airflow' and 'kfp' include."
    )
