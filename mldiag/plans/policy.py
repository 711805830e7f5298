"""Decides which pipelines the ``policy`` setting selects."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Collection, Sequence

from mldiag.model.errors import SettingError

_ENTRY = re.compile(r"""(?P<exclude>!\s*)?(?:(?P<kind>\w+)\s*:\s*)?(?P<pattern>[^\s;]+)""")


def chooses(policy: Sequence[str], name: str, tags: Collection[str]) -> bool:
    """Whether it selects a pipeline. Entries match its name or, after ``tag:``, a tag; ``!`` excludes."""
    text = " ".join(policy).lower()
    if re.match(r"\[\s*[\"']", text):  # a Python list, in a file that has only text
        text = text.strip("[]")
    entries = list(_ENTRY.finditer(re.sub(r"[\"']", "", text)))
    if not entries or entries[0][0] in ("off", "false"):
        return False
    found = set()
    for entry in entries:
        if entry["kind"] not in (None, "tag", "tags"):
            raise SettingError(f"policy has the entry {entry[0]!r}. Write train_*, tag:ml or !tag:legacy.")
        names = tags if entry["kind"] else [name]
        if any(fnmatch.fnmatchcase(each.lower(), entry["pattern"]) for each in names):
            found.add(not entry["exclude"])
    return found == {True}
