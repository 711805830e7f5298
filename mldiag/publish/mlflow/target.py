"""Keeps one MLflow run up to date, within what mldiag may change of it."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence

from mldiag.model import names
from mldiag.model.links import DEFAULT_CONSOLE_URL
from mldiag.model.states import UNSUCCESSFUL
from mldiag.publish.destination import MetricPoint
from mldiag.publish.mlflow import limits
from mldiag.publish.mlflow.description import (
    LINK_TITLES,
    NOTE_OPENING,
    NOTE_TAG,
    USER_TAGS,
    VERDICT_TAGS,
    Description,
    note_of,
)
from mldiag.publish.mlflow.metrics import MetricSender
from mldiag.publish.mlflow.rest import MlflowError
from mldiag.publish.mlflow.runs import LONGEST_NAME, RUN_ID_TAG, MlflowRun, MlflowRuns

TRACKER = "mlflow"  # its name in a status's tracker runs, and the group of the series that its calls give

_PARAM_TAG_PREFIX = "mldiag.param."
_METRIC_PREFIX = "mldiag/"


class Owner(enum.Enum):
    """Who has created an MLflow run, which decides what mldiag may change."""

    MLDIAG = enum.auto()
    LAUNCHER = enum.auto()  # MLFLOW_RUN_ID names it, and the script does not log to it
    SCRIPT = enum.auto()


class Target:
    """An MLflow run that an mldiag run is published to. Methods raise MlflowError, and may be repeated."""

    def __init__(self, runs: MlflowRuns, run: MlflowRun, owner: Owner) -> None:
        self._runs, self._api, self.run, self.owner = runs, runs.api, run, owner
        self._metrics = MetricSender(runs.api, run.id, run.metrics)
        self._shown: Description | None = None
        self._is_fresh = True  # nobody can have changed the run since it was read
        self._keys: dict[str, str | None] = {}  # of the series on a script's run; None if it is the script's
        self._longest_param = limits.LONGEST_PARAM

    def show(self, description: Description, script_has_mlflow: bool) -> None:
        """Send what differs from ``description``. Its state goes first, in case the exit cannot wait."""
        self._metrics.free_memory()
        if description == self._shown:
            return
        if not self._is_fresh:
            self._read_again()
        self._is_fresh = False
        self._set_status(description)
        self._set_tags(self._tags(description))
        self._delete_tags([tag for tag in (*VERDICT_TAGS, *USER_TAGS) if tag not in description.tags])
        if self.owner is Owner.MLDIAG:
            self._set_params(description.params)
        elif description.state != "running":  # by now, the script has logged all of its own
            # MLflow raises an error in a script that logs a param which is there with another value.
            is_safe = self.owner is Owner.LAUNCHER and not script_has_mlflow
            missing = {key: value for key, value in description.params.items() if key not in self.run.params}
            if is_safe:
                self._set_params(missing)
            else:
                self._set_tags(_as_tags(missing))
        self._shown = description

    def add_points(self, points: Sequence[MetricPoint]) -> None:
        # MLflow keeps what is named so in its tab of system metrics, apart from the model's.
        points = [
            point._replace(name=names.SYSTEM_PREFIX + point.name)
            if point.group == names.STEP_PARTS
            else point
            for point in points
        ]
        if self.owner is not Owner.SCRIPT:
            self._metrics.send([(limits.key_of(point.name), point) for point in points])
            return
        points = [point for point in points if point.group != TRACKER]
        if unseen := {point.name for point in points}.difference(self._keys):
            self._read_again()
            self._keys |= {name: self._key_beside_the_scripts(name) for name in unseen}
        self._metrics.send([(key, point) for point in points if (key := self._keys[point.name])])

    def _key_beside_the_scripts(self, name: str) -> str | None:
        """Return a key that the script will never use, or None if the script logs this series itself."""
        key = limits.key_of(name if name.startswith(names.SYSTEM_PREFIX) else _METRIC_PREFIX + name)
        return key if key in self.run.metrics or name not in self.run.metrics else None

    def _read_again(self) -> None:
        run = self._runs.get(self.run.id)
        if run is None:
            raise MlflowError(f"its run {self.run.id} has been deleted")
        self.run = run

    def _set_status(self, description: Description) -> None:
        run, changes = self.run, dict[str, object]()
        if self.owner is Owner.MLDIAG:
            sets_status = True
            if (name := limits.fitted(description.name, LONGEST_NAME)) != run.name:
                changes["run_name"] = name
        elif self.owner is Owner.LAUNCHER:
            sets_status = run.status in ("RUNNING", "SCHEDULED") or self._has_shown_another_attempt(
                description
            )
        else:
            sets_status = run.status == "RUNNING" and description.state in UNSUCCESSFUL
        ended_at = description.ended_at and int(description.ended_at * 1000)
        if sets_status and (description.status, ended_at or run.ended_at) != (run.status, run.ended_at):
            changes |= {"status": description.status} | ({"end_time": ended_at} if ended_at else {})
        if changes:  # some servers take a missing status for RUNNING
            self._api.post("runs/update", run_id=run.id, **{"status": run.status, **changes})

    def _has_shown_another_attempt(self, description: Description) -> bool:
        same = [self.run.tags.get(tag) == description.tags[tag] for tag in (RUN_ID_TAG, "mldiag.attempt")]
        return same == [True, False]

    def _tags(self, description: Description) -> dict[str, str]:
        tags, known = dict(description.tags), self.run.tags
        if known.get(RUN_ID_TAG) == tags[RUN_ID_TAG]:
            # The job may have known addresses that the shell of a later ``mldiag publish`` does not.
            for tag in LINK_TITLES.keys() & known.keys():
                if tags.get(tag, DEFAULT_CONSOLE_URL).startswith(DEFAULT_CONSOLE_URL):
                    tags[tag] = known[tag]
        note = known.get(NOTE_TAG)
        if not note or note.startswith(NOTE_OPENING):
            tags[NOTE_TAG] = note_of(tags, description.verdict)
        return tags

    def _set_tags(self, tags: Mapping[str, str]) -> None:
        fitted = {key: limits.fitted(value, limits.LONGEST_TAG) for key, value in tags.items()}
        changed = {key: value for key, value in fitted.items() if self.run.tags.get(key) != value}
        for batch in limits.in_requests(changed):
            self._api.post("runs/log-batch", run_id=self.run.id, tags=batch)

    def _delete_tags(self, tags: Sequence[str]) -> None:
        for tag in tags:
            if tag in self.run.tags:
                self._api.post("runs/delete-tag", run_id=self.run.id, key=tag)

    def _set_params(self, params: Mapping[str, str]) -> None:
        """Add the new params. MLflow never changes one, so a value that has changed goes into a tag."""
        known = self.run.params
        new = {
            key: limits.fitted(value, self._longest_param)
            for key, value in params.items()
            if key not in known
        }
        try:
            for batch in limits.in_requests(new):
                self._api.post("runs/log-batch", run_id=self.run.id, params=batch)
                known |= {each["key"]: each["value"] for each in batch}
        except MlflowError as error:
            if not error.is_about_content or self._longest_param == limits.LONGEST_PARAM_OF_OLD_SERVERS:
                raise
            self._longest_param = limits.LONGEST_PARAM_OF_OLD_SERVERS
            self._read_again()
            self._set_params(params)
            return
        lengths = (limits.LONGEST_PARAM, limits.LONGEST_PARAM_OF_OLD_SERVERS)
        changed = _as_tags(
            {k: v for k, v in params.items() if all(known[k] != limits.fitted(v, n) for n in lengths)}
        )
        self._set_tags(changed)
        self._delete_tags([tag for tag in _as_tags(params) if tag not in changed])


def _as_tags(params: Mapping[str, str]) -> dict[str, str]:
    return {limits.key_of(_PARAM_TAG_PREFIX + key): value for key, value in params.items()}
