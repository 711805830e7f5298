"""Decides whether runs that have no task and share a name, such as train.py, belong to the same project."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any

_WORDS_SEARCHED = 100
# Names of scripts, modules and runs that many projects have.
_COMMON_NAME = re.compile(
    r".*\.(py|sh)|(src|scripts|app)\..*|(python|bash|sh|make|uv|(pre)?train(er|ing)?|main|run|fit|fine.?tune)[\d.]*"
)
# Folders whose names say nothing about the project in them or around them.
_GENERIC_FOLDER = re.compile(
    r"src|scripts?|bin|tools|code|train(ing)?|var|te?mp|"
    r".*tmp[._-]?\w{6,10}|.*[-_.](?=[a-z_]*\d)[a-z0-9_]{8}|"  # from mktemp and tempfile
    r"[\d_:.+T-]+|(?=.*\d)[0-9a-f-]{7,}"  # a build's number, a date, a commit or a UUID
)


def code_folder(command: Sequence[str], directory: str | None) -> str | None:
    """Returns the folder of the command's script, or else its working directory."""
    words = [word.strip("\"';&") for argument in command for word in argument.split()[:_WORDS_SEARCHED]]
    for before, word in zip(["", *words], words, strict=False):
        if before == "cd":
            directory = posixpath.join(directory or "", word)
        elif word.endswith((".py", ".sh")) and not word.startswith("-"):
            directory = posixpath.join(directory or "", posixpath.dirname(word))
            break
    return posixpath.normpath(directory) if directory else None


def same_project(name: str, one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Returns whether two runs called ``name`` may be of one project. Unknown facts count as matching."""
    environments = (one, other)
    if one.get("source_digest") and one.get("source_digest") == other.get("source_digest"):
        return True
    gits = [each.get("git") or {} for each in environments]
    is_one_repository = _same_repository(*gits)
    if is_one_repository is False:
        return False
    folders = [code_folder(each.get("command") or (), each.get("directory")) for each in environments]
    if not (folders[0] and folders[1] and _COMMON_NAME.fullmatch(name)):
        return True
    if is_one_repository and all("folder" in git for git in gits):
        return _distinctive_parts(gits[0]["folder"]) == _distinctive_parts(gits[1]["folder"])
    first, second = _distinctive_parts(folders[0]), _distinctive_parts(folders[1])
    if first[-1:] == second[-1:]:
        return True
    # Format 1 has only the commit, which two checkouts share, and so do two folders of one checkout.
    are_neighbours = (
        first[:-1] == second[:-1] and len({re.sub(r"\d", "", "/".join(p)) for p in (first, second)}) > 1
    )
    return bool(is_one_repository) and not are_neighbours


def _same_repository(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool | None:
    """Returns whether two runs' git facts describe one repository, or None if that is unknown."""
    if not (one and other):
        return None
    places = [{git.get("checkout"), git.get("cloned_from")} - {None} for git in (one, other)]
    is_clone = one.get("cloned_from") in places[1] or other.get("cloned_from") in places[0]
    if is_clone or one.get("commit") == other.get("commit"):
        return True
    known = [key for key in ("remote_digest", "first_commit") if one.get(key) and other.get(key)]
    return bool(one[known[0]] == other[known[0]]) if known else None


def _distinctive_parts(folder: str) -> list[str]:
    return [part for part in folder.split("/") if part.strip(".") and not _GENERIC_FOLDER.fullmatch(part)]
