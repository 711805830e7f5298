"""Tells what was new in a run's set-up from what differs in every run of its task, such as a date."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence

from mldiag.analysis.performance.changes import OPTION, SetupChange, changes_between
from mldiag.analysis.performance.configs import without_varying
from mldiag.analysis.performance.step_size import is_step_size
from mldiag.store.formats.records import Info

_SETTINGS = ("config", "flag", "command")  # a new commit or package is news even if there is one every night


def lasting_changes(run: Info, earlier: Sequence[Info]) -> list[SetupChange]:
    """Returns the changes since the first of ``earlier``, which has the newest first.

    A setting is left out if only a date or an id in it differs, or if it differs between all earlier runs.
    """
    before = [{_key(each) for each in _changes(old, new)} for new, old in itertools.pairwise(earlier)]
    # One earlier change may have been a real one that this run reverts.
    always = set.intersection(*before) if len(before) > 1 else set()
    return [
        change
        for change in _changes(earlier[0], run)
        if change.kind not in _SETTINGS
        or is_step_size(change.name)
        or not (_key(change) in always or _differs_only_in_dates(change))
    ]


def _key(change: SetupChange) -> tuple[str, str]:
    return change.kind, change.name


def _differs_only_in_dates(change: SetupChange) -> bool:
    return bool(change.base and change.run and without_varying(change.base) == without_varying(change.run))


def _changes(base: Info, run: Info) -> Iterator[SetupChange]:
    """Yields the changes, with one for each option of the command, which can then be left out singly."""
    changes = changes_between(base, run)
    in_config = {change.name.replace("-", "_") for change in changes if change.kind == "config"}
    for change in changes:
        if change.kind != "command":
            yield change
            continue
        old, new = _options(change.base), _options(change.run)
        for name in {**old, **new}:
            if name.lstrip("-").replace("-", "_") not in in_config:  # or the same change is told twice
                yield dataclasses.replace(change, name=name, base=old.get(name), run=new.get(name))


def _options(text: str | None) -> dict[str, str]:
    """Returns the values of some words of a command by their flags. A flag without a value is "on"."""
    found: dict[str, list[str]] = {}
    for option in OPTION.findall(text or ""):
        name, has_value, value = option.partition(" " if " " in option else "=")
        if not has_value:
            name, value = (name, "on") if name.startswith("-") else ("command", name)
        found.setdefault(name, []).append(value)
    return {name: " ".join(values) for name, values in found.items()}
