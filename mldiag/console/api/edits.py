"""The routes that rename, annotate, tag, delete and restore runs."""

from __future__ import annotations

from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from mldiag.console.api.search import index_of
from mldiag.console.rendering import Notice
from mldiag.console.request_context import Context, RequestContext, RunId, json_route
from mldiag.model.concurrency import each_of
from mldiag.model.errors import NotFoundError, SettingError, StoreError
from mldiag.model.user_texts import LONGEST_NAME, LONGEST_NOTE, LONGEST_TAG, parse_tags
from mldiag.store.deleting import DeletingEditor, Outcome
from mldiag.store.editing import EditRefusedError
from mldiag.store.run import Run
from mldiag.viewers.located import assemble

router = APIRouter(tags=["Runs"])

MOST_RUNS = 500
Tags = Annotated[list[str], Field(description=f"Each has up to {LONGEST_TAG} characters, and no comma.")]
_PREVIOUS = "The {} that you last read. If someone has changed it since, the answer is 409, with theirs."


class RunChange(BaseModel):
    """What to change about a run. What is left out stays as it is."""

    model_config = ConfigDict(extra="forbid")

    name: str | None = Field(
        None, description=f"Up to {LONGEST_NAME} characters. An empty name restores the recorded one."
    )
    note: str | None = Field(None, description=f"Up to {LONGEST_NOTE:,} characters of plain text.")
    add_tags: Tags = []
    remove_tags: Tags = []
    previous_name: str | None = Field(None, description=_PREVIOUS.format("name"))
    previous_note: str | None = Field(None, description=_PREVIOUS.format("note"))


class EditedRun(BaseModel):
    """A run's name, note and tags after a change."""

    id: str
    name: str
    recorded_name: str = Field(description="The name that the job gave it.")
    note: str
    tags: list[str]


class RunsChange(BaseModel):
    """What to change about several runs."""

    model_config = ConfigDict(extra="forbid")

    runs: list[str] = Field(min_length=1, max_length=MOST_RUNS, description="Their ids.")
    add_tags: Tags = []
    remove_tags: Tags = []
    deleted: bool | None = Field(None, description="True deletes them, and false restores them.")
    dry_run: bool = Field(False, description="With `deleted: true`, only says which would be refused.")


class RefusedRun(BaseModel):
    """A run that was left as it is."""

    id: str
    name: str = Field(description="The id again, if the run is unknown or you may not read it.")
    message: str = Field(description="The reason.")


class ChangedRuns(BaseModel):
    """The result of a change to several runs. Each run that was given is in one of the two lists."""

    changed: list[str] = Field(description="The runs that are now as requested.")
    refused: list[RefusedRun]


def editor_of(context: RequestContext) -> DeletingEditor:
    return DeletingEditor(context.settings.store, context.settings.allowed_stores, context.principal.name)


@router.patch("/runs/{run}", response_model=EditedRun)
@json_route("Saving the change")
def edit_run(context: Context, run: RunId, change: RunChange) -> object:
    """Renames, annotates or tags a run. It needs the right to edit the run's pipeline."""
    editor, resolved = editor_of(context), context.require_run(run, edit=True)
    before = resolved.attempts[-1].run
    for what, new, previous, current in (
        ("name", change.name, change.previous_name, before.name),
        ("note", change.note, change.previous_note, before.note),
    ):
        if new is not None and previous is not None and current not in (previous, new.strip()):
            message = f"Someone else has changed the {what} since you read it, so yours was not saved."
            raise Notice(f"The {what} has changed", message, status=409, details=(current,))
    editor.edit(resolved.stored, change.name, change.note, change.add_tags, change.remove_tags)
    after = editor.find(run)[-1]
    context.service(index_of).rescan([run])
    return {key: getattr(after, key) for key in EditedRun.model_fields}


@router.post("/run-edits", response_model=ChangedRuns)
@json_route("Changing the runs")
def edit_runs(context: Context, change: RunsChange) -> object:
    """Tags, deletes or restores runs. A parent's child runs are deleted and restored with it.

    A deleted run can be restored for a week. A running run or a pinned baseline cannot be deleted.
    """
    has_tags = any([parse_tags(change.add_tags), parse_tags(change.remove_tags)])
    if has_tags == (change.deleted is not None):
        raise SettingError("Give either tags to add or remove, or `deleted`.")
    if change.dry_run and not change.deleted:
        raise SettingError("Only a deletion can be a dry run.")
    editor, ids = editor_of(context), list(dict.fromkeys(change.runs))
    is_remote, refused = not context.settings.store_is_local, dict[str, tuple[str, str]]()

    def permitted(run_id: str) -> list[Run]:
        try:
            parts = editor.find(run_id)
            pipelines = assemble(run_id, parts).pipelines
            if not all(map(context.principal.may_read, pipelines)):
                raise NotFoundError
        except NotFoundError:
            refused[run_id] = run_id, "There is no such run, or you may not read it."
        except StoreError:  # its message may name the run's store, and rights are not checked yet
            refused[run_id] = run_id, "It cannot be read. Open its page to see why."
        else:
            if all(map(context.principal.may_edit, pipelines)):
                return parts
            refused[run_id] = parts[-1].name, "This needs the right to edit the run's pipeline."
            forbidden.append(run_id)
        return []

    def tag(parts: list[Run]) -> None:
        try:
            editor.edit(parts, add_tags=change.add_tags, remove_tags=change.remove_tags)
        except EditRefusedError as error:
            outcome.refused.append((parts[-1], str(error)))

    forbidden: list[str] = []
    runs, outcome = list(filter(None, each_of(permitted, ids, is_remote))), Outcome()
    if len(forbidden) == len(ids):
        raise Notice("No access", "This needs the right to edit the run's pipeline.", status=403)
    if has_tags:
        each_of(tag, runs, is_remote)
    else:
        outcome = editor.delete(runs, change.dry_run) if change.deleted else editor.restore(runs)
    if not change.dry_run:
        touched = [*(parts[-1] for parts in runs), *outcome.changed]
        context.service(index_of).rescan(filter(None, (each for r in touched for each in (r.id, r.parent))))
    refused |= {run.id: (run.name, reason) for run, reason in outcome.refused}
    return {
        "changed": [each for each in ids if each not in refused],
        "refused": [{"id": i, "name": refused[i][0], "message": refused[i][1]} for i in ids if i in refused],
    }
