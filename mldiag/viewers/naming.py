"""Names runs inside TensorBoard, and instances in lists, by the config in which they differ."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Sequence

from mldiag.model.config_sources import flat_settings
from mldiag.model.labels import RunFacts, RunTitle, run_titles
from mldiag.store.run import Run
from mldiag.viewers.instance import Instance

_MOST_KEYS, _LONGEST_VALUE = 1000, 500  # as in the index
_LONGEST_FOLDER = 120  # bytes
_RUNS_NAMED = 3


def facts_of(stored: Run) -> RunFacts:
    """Reads what a run's title is made from. Raises StoreError."""
    settings = itertools.islice(flat_settings(stored.config), _MOST_KEYS)
    config = {key: text[:_LONGEST_VALUE] for key, text in settings}
    pipeline_run = stored.task.pipeline_run if stored.task else None
    return RunFacts(stored.name, config, stored.started_at, pipeline_run, stored.is_renamed)


def folder_name(text: str, taken: Iterable[str] = ()) -> str:
    """Makes a title into a folder's name, which TensorBoard shows as the run's.

    It keeps no sign that a path, a glob or the viewers' addresses treat specially.
    """
    words = re.sub(r"\[(\d+)\]", r"-\1", text).replace(" · ", ", ")
    # A space after each comma lets TensorBoard wrap the name.
    safe = ", ".join(
        re.sub(r"[^\w.,=-]+", "-", part) for part in re.sub(r"\+|\B…|…\B", "", words).split(", ")
    )
    name = safe.encode()[:_LONGEST_FOLDER].decode(errors="ignore").strip("-., ") or "run"
    used = {each.casefold() for each in taken}  # a file system may ignore case
    numbered = (f"{name}-{number}" for number in itertools.count(2))
    return next(each for each in itertools.chain([name], numbered) if each.casefold() not in used)


def title_of_several(titles: Sequence[RunTitle]) -> str:
    """Returns the title of an instance that shows these runs."""
    shorts = [title.short for title in titles]
    lead = f"{titles[0].name}: " if all(title.short == title.label for title in titles) else ""
    listed = ("; " if any("," in each for each in shorts) else ", ").join(shorts[:_RUNS_NAMED])
    return lead + listed + (f" and {len(shorts) - _RUNS_NAMED} more" if shorts[_RUNS_NAMED:] else "")


def listed_titles(instances: Sequence[Instance]) -> dict[str, str]:
    """Returns the instances' titles by id. Those of one run each are labelled among each other."""
    single = {each.id: next(iter(each.runs)) for each in instances if each.subject.kind == "run"}
    facts = {
        run_id: RunFacts(shown.name, shown.config, shown.started_at, shown.pipeline_run, shown.is_renamed)
        for each in instances
        if each.id in single
        for run_id, shown in each.runs.items()
    }
    titles = dict(zip(facts, run_titles(list(facts.values())), strict=True))
    return {e.id: titles[single[e.id]].full if e.id in single else e.subject.title for e in instances}
