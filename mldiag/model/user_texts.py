"""Checks the name, the note and the tags that a user gives a run, and masks any secret in them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from mldiag.model.errors import SettingError

if TYPE_CHECKING:
    from mldiag.model.secrets import Masker

LONGEST_NAME, LONGEST_NOTE, LONGEST_TAG, MOST_TAGS = 200, 10_000, 64, 50

# Control characters, halves of characters, line separators, and the marks that reverse the text after them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")


def checked_name(name: str, masker: Masker) -> str:
    """Returns a run's new name as it is stored. Raises SettingError."""
    name = _checked("A name", name.strip(), LONGEST_NAME)
    if name == "latest":
        raise SettingError("The name 'latest' always means the newest run. Choose another.")
    return masker.text(name)


def checked_note(note: str, masker: Masker) -> str:
    """Returns a note as it is stored. It may have line breaks and tabs. Raises SettingError."""
    note = re.sub("\r\n?|[\u2028\u2029]", "\n", note).strip()
    _checked("A note", re.sub("[\n\t]", " ", note), LONGEST_NOTE)
    return masker.text(note)


def parse_tags(given: object) -> tuple[str, ...]:
    """Returns the sorted tags in a list, or in a text with commas between them. Raises SettingError."""
    is_several = isinstance(given, Iterable) and not isinstance(given, (str, bytes, Mapping))
    items = list(given) if is_several else [given]  # type: ignore[call-overload]
    if not all(map(_is_text_or_number, items)):
        raise SettingError("Give tags as a list of texts, or as one text such as 'nightly,baseline'.")
    tags = {tag.strip() for item in items for tag in str(item).split(",")} - {""}
    if len(tags) > MOST_TAGS:
        raise SettingError(f"A run can have {MOST_TAGS} tags, and {len(tags)} were given.")
    return tuple(sorted(_checked("A tag", tag, LONGEST_TAG) for tag in tags))


def tags_text(given: object) -> str:
    """Returns tags as a setting holds them, with commas between them. Raises SettingError."""
    return ",".join(parse_tags(given))


def tags_in(text: str) -> list[str]:
    """Returns the tags in a text from ``tags_text``, without checking them again."""
    return list(filter(None, text.split(",")))


def masked_tags(tags: Iterable[str], masker: Masker) -> list[str]:
    return sorted({masker.text(tag) for tag in tags})


def masked_tags_text(text: str, masker: Masker) -> str:
    return ",".join(masked_tags(tags_in(text), masker))


def _is_text_or_number(item: object) -> bool:
    return isinstance(item, (str, int, float)) and not isinstance(item, bool)


def _checked(what: str, text: str, longest: int) -> str:
    # The messages never repeat the text, which may hold a secret.
    if len(text) > longest:
        raise SettingError(f"{what} can have {longest:,} characters, and this one has {len(text):,}.")
    found = _UNPRINTABLE.search(text)
    if found:
        raise SettingError(f"{what} cannot hold the character {found.group()!a}. Remove it.")
    return text
