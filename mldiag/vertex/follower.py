"""Sees one attempt's job from its submission to its end, in this process or across several."""

from __future__ import annotations

import dataclasses
import re
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from mldiag.job import Job
from mldiag.model.errors import SettingError
from mldiag.model.folders import expand_home
from mldiag.model.setting_values import tensorboard_name
from mldiag.model.states import describe_error
from mldiag.remote.finalizer import Ending, Finalizer
from mldiag.vertex import ending, packaging
from mldiag.vertex.service import CUSTOM_JOBS, Vertex, is_passing
from mldiag.vertex.state import State
from mldiag.vertex.training import Training
from mldiag.vertex.wrapping import Wrapping, check_store

_RUN, _ATTEMPT, _TRY = "mldiag-run", "mldiag-attempt", "mldiag-try"
_SECONDS_WHEN_KILLED = 1.5  # Airflow sends SIGKILL five seconds later


class Follower:
    def __init__(self, vertex: Vertex, job: Job, secrets: Iterable[str], say: Callable[[str], None]) -> None:
        self.vertex, self._say, self._secrets = vertex, say, list(secrets)
        self._masker = job.masker()
        self._masker.add(self._secrets)
        self.job = job.masked(self._masker)
        self.state: State | None = None
        self.links: dict[str, str] = {}
        self._asked_for: str | None = None  # the kind of a job whose creation has begun

    @property
    def labels(self) -> dict[str, str]:
        return {_RUN: self.job.run_id, _ATTEMPT: self.job.attempt, _TRY: str(self.job.try_number or "none")}

    def take_over(self, kind: str) -> bool:
        """An earlier try's job, if it still runs or has succeeded unseen. This goes on in its attempt."""
        found = self.vertex.find(kind, {_RUN: self.job.run_id})
        if not found:
            return False
        own = self.job
        self.resume(found[-1]["name"])
        assert self.state is not None
        if self.state.has_ended or self.state.word == "CANCELLING":
            ours = [s for s in self._outsider().writers() if s.writer == ending.own_writer(self.job)]
            unseen = bool(ours) and ours[0].outcome is None
            if not (unseen and self.state.has_succeeded):
                if unseen:
                    self.conclude()
                self.job, self.state, self.links = own, None, {}
                return False
        self._say(f"the job of an earlier try is taken over: {self.state.name}")
        return True

    def resume(self, name: str) -> None:
        self.state = State.read(self.vertex, name)
        labels = self.state.resource.get("labels", {})
        if _ATTEMPT in labels:
            number = int(labels[_TRY]) if labels.get(_TRY, "").isdecimal() else None
            self.job = dataclasses.replace(self.job, attempt=labels[_ATTEMPT], try_number=number)
        self.links = self.state.links(self.vertex.project)

    def find_own(self, kind: str) -> None:
        """This attempt's job, or else the one that it has taken over and that still runs."""
        found = self.vertex.find(kind, {_RUN: self.job.run_id})
        if found and (found[-1]["labels"].get(_ATTEMPT) == self.job.attempt or "endTime" not in found[-1]):
            self.resume(found[-1]["name"])

    def wrapping(self, staging: str | None, tensorboard: str | None, cloud_profiler: bool) -> Wrapping:
        settings = self.job.settings
        check_store(settings)
        project, location = settings.google_project or self.vertex.project, settings.google_location
        settings = dataclasses.replace(
            settings, google_project=project, google_location=location or self.vertex.location
        )
        self.job = dataclasses.replace(self.job, settings=settings)
        if tensorboard:
            wanted = ",".join(dict.fromkeys([*settings.publishes_to, "vertex_tensorboard"]))
            settings = dataclasses.replace(
                settings, publish_to=wanted, vertex_tensorboard=tensorboard_name(tensorboard)
            )
        # We point to the run from the home store, which a replica may have no way to.
        job = dataclasses.replace(self.job, settings=dataclasses.replace(settings, home_store=settings.store))
        if not staging and settings.store.startswith("gs://"):
            staging = settings.store
        return Wrapping(self.vertex, job, staging, self._secrets, bool(tensorboard and cloud_profiler))

    def wrap(self, custom_job: Any, staging: str | None, cloud_profiler: bool) -> None:
        custom_job.labels.update(self.labels)
        for reason in self.wrapping(staging, custom_job.job_spec.tensorboard, cloud_profiler).wrap(
            custom_job
        ):
            self._say(f"warning: {reason}, so it runs without an agent")

    def submit(self, training: Training, beside: Path) -> None:
        """Or takes over. A relative ``source`` starts ``beside``."""
        if self.take_over(CUSTOM_JOBS):
            return
        check_store(self.job.settings)
        package = str(training.source) if training.source else None
        if package and not package.startswith("gs://"):
            data = packaging.of_folder(
                (beside / expand_home(package)).resolve(), str(training.module), training.requirements
            )
            package = self.vertex.stage(training.staging, "training-0.tar.gz", data)
        # One folder for all tries, so that a retry finds its checkpoints.
        described = training.custom_job(
            self.job.name, package, f"{training.staging}/mldiag-output/{self.job.run_id}"
        )
        custom_job = as_message(described)
        self.wrap(custom_job, training.staging, training.cloud_profiler)
        self.make(CUSTOM_JOBS, lambda: self.vertex.create(custom_job))

    def make(self, kind: str, create: Callable[[], str]) -> None:
        self._asked_for = kind
        name = self.vertex.make_once(kind, self.labels, create)
        self._say(f"submitted as {name}")
        self.state = State({"name": name}, {"name": name})  # enough to cancel it, if it cannot be read
        self.resume(name)
        if not self.job.settings.disable:
            ending.store_start(self._outsider(), self.state, self.links, self._masker)

    def wait(
        self, every: float, pending_timeout: float | None, changed: Callable[[], None] = lambda: None
    ) -> str | None:
        """Returns a reason to give up, or None once the job has ended. An outage of the API is waited out."""
        told, heart = None, ending.Heartbeat(self.job.settings.store, self.job.run_id)
        while self.state is not None:
            if told != (told := (self.state.word, self.links)):
                self._say(f"the job is {self.state.word.lower()}")
                changed()
            if self.state.has_ended:
                break
            if reason := self.state.reason_to_give_up(pending_timeout, None):
                return reason
            time.sleep(every)
            if heart.is_due:
                heart.beat()
            try:
                self.resume(self.state.name)
            except Exception as error:
                if not is_passing(error):
                    raise
                self._say(f"warning: the job's state cannot be read for now: {describe_error(error)}")
        return None

    def cancel(self, reason: str | None = None, *, hurried: bool = False) -> Ending:
        if self.state is None and self._asked_for:  # its answer was still on the way
            self.find_own(self._asked_for)
        if self.state and not self.state.has_ended:
            self.vertex.cancel(self.state.name)
            self._say("the job is cancelled")
        if hurried:
            settings = dataclasses.replace(self.job.settings, exit_wait=_SECONDS_WHEN_KILLED)
            self.job = dataclasses.replace(self.job, settings=settings)
        return self.conclude(reason, with_log=not hurried)

    def conclude(self, reason: str | None = None, *, with_log: bool = True) -> Ending:
        """``reason`` is why we have given up, or why the job could not be made."""
        if self.job.settings.disable:
            return Ending(None, {})
        state, outsider, log = self.state, self._outsider(), []
        agents = ending.agents_of(outsider)
        if state and with_log and "jobSpec" in state.job and not (state.has_succeeded and agents):
            try:
                log = self.vertex.log(state.job["name"], state.created_at)
            except Exception as error:
                self._say(
                    f"warning: the job's log cannot be read from Cloud Logging: {describe_error(error)}"
                )
        troubles = [reason] if reason else state.troubles() if state and not state.has_succeeded else []
        return ending.store_end(outsider, agents, state, troubles, log, self.links, self._masker)

    def failure(self, reason: str | None) -> str | None:
        """The message for a job that has not succeeded."""
        assert self.state is not None
        if self.state.has_succeeded:
            return None
        told = reason or next(iter(self.state.troubles()), "")
        return self._masker.text(
            f"{self.state.name} {'was given up' if reason else 'ended as ' + self.state.word}. {told}".strip()
        )

    def _outsider(self) -> Finalizer:
        return Finalizer(self.job, self._masker, self._say)


def as_message(custom_job: Any) -> Any:
    """A copy. Fields may be spelled as in Python or as in JSON."""
    from google.cloud.aiplatform_v1.types import CustomJob
    from google.protobuf import json_format

    try:
        return CustomJob(custom_job)
    except (ValueError, TypeError, KeyError):
        try:
            return CustomJob.wrap(json_format.ParseDict(custom_job, CustomJob.pb()()))
        except (json_format.ParseError, TypeError) as error:
            raise SettingError(f"Vertex AI would not take this job: {str(error).splitlines()[0]}") from None


def blame(error: BaseException) -> str:
    """An error of Google's client, as its traceback would end."""
    text = re.sub(r"\b(GET|POST) https?://\S+ ", "", describe_error(error))
    if quota := re.search(
        r"The following quota metrics.*", text
    ):  # a 429 like any other, but not about a rate
        return quota[0]
    return f"{type(error).__module__}.{text}".removeprefix("builtins.")
