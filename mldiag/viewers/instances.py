"""Starting, finding, changing and ending instances. The console and the command line both come here."""

from __future__ import annotations

import dataclasses
import os
import shutil
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from mldiag.model.errors import NotFoundError, SettingError, StoreError
from mldiag.model.folders import make_private_folder
from mldiag.model.quantities import format_seconds
from mldiag.settings import ConsoleSettings, Settings, user_folder
from mldiag.store.catalog import lies_within
from mldiag.viewers import detached, eviction, subjects
from mldiag.viewers.backend import Backend
from mldiag.viewers.errors import ViewerError
from mldiag.viewers.instance import Instance, Reason, Shown
from mldiag.viewers.ports import free_port
from mldiag.viewers.process import end_of
from mldiag.viewers.registry import Registry
from mldiag.viewers.subjects import Showing
from mldiag.viewers.supervisor_calls import Gone, call

_LONGEST_DURATION = 7 * 86400.0
_SECONDS_FOR_A_COPY = 3600.0
_SECONDS_TO_END = 5.0


@dataclass(frozen=True)
class Opened:
    instance: Instance
    attempts_shown: dict[str, list[str]]  # by run, the labels of those with scalars or summaries
    problems: list[str]  # files that could not be read

    def check(self) -> None:
        """Raises StoreError in place of a dashboard that is empty because of them."""
        if self.problems and not any(self.attempts_shown.values()):
            raise StoreError(self.problems[0])


class Instances:
    """Holds no state, so it is safe in threads and processes. Methods block, and raise ViewerError."""

    def __init__(self, settings: Settings, options: ConsoleSettings) -> None:
        self._settings, self._options, self.registry = settings, options, Registry()
        self.longest_duration = max(_LONGEST_DURATION, options.viewer_lifetime)

    def reaches(self, instance: Instance) -> bool:
        """Whether these settings allow all that it shows."""
        home, allowed = self._settings.store, self._settings.allowed_stores
        return instance.home == home and all(lies_within(each, allowed) for each in instance.stores - {home})

    def at(self, backend: Backend, name: str) -> Instance | None:
        instance = self.registry.find(self._settings.store, backend.name, name)
        return instance if instance and self.reaches(instance) else None

    def everything(self) -> list[Instance]:
        """Of all stores."""
        for instance in self.registry.everything():
            if eviction.is_forgotten(instance, time.time()):
                self.delete(instance)
        return self.registry.everything()

    def open(
        self,
        backend: Backend,
        showing: Showing,
        owner: str,
        duration: float | None = None,
        session: tuple[str, str] | None = None,
        renew: bool = True,
        door: str | None = None,
    ) -> Opened:
        """Returns once the viewer shows the runs, or the ``session`` of an attempt.

        ``duration`` is for a new instance. Without ``renew``, a restart keeps the time of its stop.
        ``door`` names a module that is to serve it without a console. Raises LimitError and StoreError too.
        """
        arguments = {
            "runs": [subjects.pack(run) for run in showing.runs],
            "session": session,
            "allowed": self._settings.allowed_stores,
        }
        while True:
            instance = self.launch(backend, showing, owner, duration, renew)
            try:
                if door:
                    self._start_door(instance, door)
                reply = call(instance.keeper, "show", _SECONDS_FOR_A_COPY, **arguments)
            except Gone:
                self._await_end(instance)
                current = self.registry.current(instance)
                # One that was running may have crashed or gone idle just before the click.
                if instance.state == "running" and current and current.reason != "asked":
                    continue
                raise self._failure(backend, current) from None
            return Opened(self.registry.current(instance) or instance, **reply)

    def launch(
        self,
        backend: Backend,
        showing: Showing,
        owner: str,
        duration: float | None = None,
        renew: bool = True,
    ) -> Instance:
        """Sees to it that the subject's instance has a keeper, and does not wait for its viewer."""
        if duration is not None:
            self._check(duration)
        runs = {run.id: subjects.describe(run, showing.subject.kind == "run") for run in showing.runs}
        while True:
            gone: list[Instance] = []
            try:
                with self.registry.locked():
                    instance = self.registry.find(self._settings.store, backend.name, showing.subject.name)
                    if instance is None or not self._still_holds(instance, showing, runs):
                        old, instance = instance, self._new(backend, showing, runs, owner, duration)
                        gone = self._give_way(backend, instance, old)
                    instance.runs |= runs
                    for run in showing.runs:
                        subjects.guard(instance, run)
                    instance.used_at = time.time()
                    if (instance.active and instance.keeper) or self._start_keeper(backend, instance, renew):
                        self.registry.save(instance)
                        return instance
            finally:
                for each in gone:
                    self._clear_away(each)
            self._await_end(instance)  # its last keeper is still on its way out

    def stop(self, instance: Instance, reason: Reason = "asked") -> Instance:
        with self.registry.changing(instance) as current:
            # An open tab restarts one that went idle or crashed, but not after this.
            if current and (current.active or current.reason in ("idle", "crashed")):
                current.end(reason)
        if current is None:
            raise NotFoundError(f"Instance {instance.id} has been deleted.")
        self._halt(current)
        return current

    def delete(self, instance: Instance) -> None:
        with self.registry.locked():
            if current := self.registry.current(instance):
                self.registry.remove(current)
        if current:
            self._clear_away(current)

    def set_duration(self, instance: Instance, duration: float) -> Instance:
        """It counts from the instance's start, so it may be over already."""
        self._check(duration)
        with self.registry.changing(instance) as current:
            if current:
                current.duration = duration
        if current is None:
            raise NotFoundError(f"Instance {instance.id} has been deleted.")
        return (
            self.stop(current, "expired") if current.active and current.stops_at <= time.time() else current
        )

    def _check(self, duration: float) -> None:
        if not 1 <= duration <= self.longest_duration:
            raise SettingError(f"A duration lies between 1s and {format_seconds(self.longest_duration)}.")

    def _still_holds(self, instance: Instance, showing: Showing, runs: dict[str, Shown]) -> bool:
        # An attempt that has left the store must leave the mirror too.
        known = [run for run in showing.runs if run.id in instance.runs]
        stored = all(run.choose(attempt_id=instance.runs[run.id].attempt) for run in known)
        return stored and self.reaches(instance) and not eviction.is_outdated(instance, runs)

    def _new(
        self, backend: Backend, showing: Showing, runs: dict[str, Shown], owner: str, duration: float | None
    ) -> Instance:
        name, now = os.urandom(4).hex(), time.time()
        return Instance(
            id=name,
            backend=backend.name,
            subject=showing.subject,
            home=self._settings.store,
            owner=owner,
            folder=str(user_folder("XDG_CACHE_HOME", ".cache") / "viewers" / name),
            duration=duration or self._options.viewer_lifetime,
            created_at=now,
            started_at=now,
            used_at=now,
            runs=dict(runs),
        )

    def _give_way(self, backend: Backend, new: Instance, old: Instance | None) -> list[Instance]:
        """Removes the records of those that go, and none if there is no room even so."""
        others = [each for each in self.registry.everything() if not (old and each.id == old.id)]
        gone = eviction.superseded(new, others)
        gone += [each for each in others if each not in gone and eviction.is_forgotten(each, time.time())]
        rest = [each for each in others if each not in gone and self.reaches(each)]
        gone += eviction.make_room(new, rest, self._options.viewers_per_user, backend.asks_at_the_limit)
        gone += [old] if old else []
        for each in gone:
            self.registry.remove(each)
        return gone

    def _start_keeper(self, backend: Backend, instance: Instance, renew: bool) -> bool:
        folder, port = Path(instance.folder), free_port()  # XProf refuses port 0
        make_private_folder(folder.parent)
        make_private_folder(folder)
        lifeline = self.registry.claim(instance)
        if lifeline is None:
            return False
        instance.state, instance.reason, instance.error, instance.output = "starting", None, "", ""
        instance.started_at, instance.door = time.time() if renew else instance.started_at, None
        order = {
            "registry": str(self.registry.folder),
            "key": instance.key,
            "folder": instance.folder,
            "viewer": [backend.title, backend.arguments(folder / "mirror", port), port],
            "settings": dataclasses.asdict(self._settings),
            "options": {"index_url": self._options.index_url, "viewer_idle": self._options.viewer_idle},
        }
        try:
            with detached.listen() as listener:
                log = folder / "keeper.log"
                instance.keeper = detached.start(
                    "mldiag.viewers.supervisor", order, listener, log, [lifeline]
                )
        finally:
            os.close(lifeline)
        return True

    def _start_door(self, instance: Instance, module: str) -> None:
        with self.registry.changing(instance) as current:
            if current and current.active and not detached.proven(current.door):
                order = {"registry": str(self.registry.folder), "key": instance.key}
                with detached.listen() as listener:
                    current.door = detached.start(module, order, listener, Path(instance.folder, "door.log"))

    def _halt(self, instance: Instance) -> None:
        detached.send_signal(instance.door, signal.SIGKILL)
        detached.send_signal(instance.keeper, signal.SIGTERM)
        self._await_end(instance)

    def _await_end(self, instance: Instance) -> None:
        """Of the keeper in this reading of its record, not of a later one."""
        deadline = time.monotonic() + _SECONDS_TO_END
        while self.registry.is_kept(instance):
            current = self.registry.current(instance)
            if current and current.active and current.keeper != instance.keeper:
                return
            if time.monotonic() > deadline + _SECONDS_TO_END:
                raise ViewerError(f"The process of instance {instance.id} does not end.")
            if time.monotonic() > deadline:
                detached.send_signal(instance.keeper, signal.SIGKILL)
            time.sleep(0.01)

    def _clear_away(self, instance: Instance) -> None:
        self._halt(instance)
        shutil.rmtree(instance.folder, ignore_errors=True)
        self.registry.lifeline(instance).unlink(missing_ok=True)

    def _failure(self, backend: Backend, instance: Instance | None) -> ViewerError:
        if instance is None:
            return ViewerError(f"This {backend.title} was deleted while it started.")
        output = instance.output or end_of(Path(instance.folder, "keeper.log"))
        return ViewerError(
            instance.error or f"{backend.title} did not start. {instance.ending or ''}", output
        )
