"""Starts, finds, changes and ends instances, for both the console and the command line."""

from __future__ import annotations

import dataclasses
import os
import shutil
import signal
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mldiag.model.errors import NotFoundError, SettingError, StoreError
from mldiag.model.folders import make_private_folder
from mldiag.model.quantities import format_seconds
from mldiag.settings import ConsoleSettings, Settings, user_folder
from mldiag.store.catalog import lies_within
from mldiag.viewers import detached, eviction, subjects
from mldiag.viewers.errors import ViewerError
from mldiag.viewers.instance import PROGRESS, Instance, ShownRun, StopReason
from mldiag.viewers.interface import ViewerBackend
from mldiag.viewers.ports import free_port
from mldiag.viewers.process import log_tail
from mldiag.viewers.registry import InstanceRegistry
from mldiag.viewers.subjects import ViewRequest
from mldiag.viewers.supervisor_calls import SupervisorGone, call

_LONGEST_DURATION = 7 * 86400.0
_SECONDS_FOR_A_COPY = 3600.0
_SECONDS_TO_END = 5.0
_SUPERVISOR_LOG = "supervisor.log"


@dataclass(frozen=True)
class OpenedInstance:
    """An instance that is serving, with what it has loaded."""

    instance: Instance
    attempts_shown: dict[str, list[str]]  # by run, the labels of those with scalars or summaries
    problems: list[str]  # files that could not be read

    def check(self) -> None:
        """Raises StoreError if the dashboard would be empty because files could not be read."""
        if self.problems and not any(self.attempts_shown.values()):
            raise StoreError(self.problems[0])


class InstanceManager:
    """Manages this user's instances on this machine. Its methods block, and raise ViewerError.

    All state is in the registry, so any number of threads and processes may use it at once.
    """

    def __init__(self, settings: Settings, options: ConsoleSettings) -> None:
        self._settings, self._options, self.registry = settings, options, InstanceRegistry()
        self.longest_duration = max(_LONGEST_DURATION, options.viewer_lifetime)

    def is_allowed(self, instance: Instance) -> bool:
        """Returns whether the settings allow every store that the instance shows."""
        home, allowed = self._settings.store, self._settings.allowed_stores
        return instance.home == home and all(lies_within(each, allowed) for each in instance.stores - {home})

    def at(self, backend: ViewerBackend, name: str) -> Instance | None:
        instance = self.registry.find(self._settings.store, backend.name, name)
        return instance if instance and self.is_allowed(instance) else None

    def list_all(self) -> list[Instance]:
        """Returns the instances of all stores, after deleting those that are long abandoned."""
        for instance in self.registry.list_all():
            if eviction.is_abandoned(instance, time.time()):
                self.delete(instance)
        return self.registry.list_all()

    def open(
        self,
        backend: ViewerBackend,
        view: ViewRequest,
        owner: str,
        duration: float | None = None,
        session: tuple[str, str] | None = None,
        renew: bool = True,
        server: str | None = None,
    ) -> OpenedInstance:
        """Starts or reuses an instance, and returns once its viewer shows the runs.

        :param duration: The lifetime of a new instance, in seconds.
        :param session: The ids of an attempt and of its profile session to show.
        :param renew: Whether a restart resets the lifetime.
        :param server: A module to start, which serves the instance when no console is running.
        :raises LimitError: If the owner must delete an instance first.
        :raises StoreError: If the runs cannot be read.
        """
        arguments = {
            "runs": [subjects.pack(run) for run in view.runs],
            "session": session,
            "allowed": self._settings.allowed_stores,
        }
        while True:
            instance = self._launch(backend, view, owner, duration, renew)
            try:
                if server:
                    self._start_server(instance, server)
                reply = call(instance.supervisor, "show", _SECONDS_FOR_A_COPY, **arguments)
            except SupervisorGone:
                self._await_end(instance)
                current = self.registry.current(instance)
                # One that was running may have crashed or gone idle just before this call.
                if instance.state == "running" and current and current.reason != "asked":
                    continue
                raise self._failure(backend, current) from None
            return OpenedInstance(self.registry.current(instance) or instance, **reply)

    def _launch(
        self, backend: ViewerBackend, view: ViewRequest, owner: str, duration: float | None, renew: bool
    ) -> Instance:
        """Makes sure that the subject has an instance with a supervisor, without waiting for it."""
        if duration is not None:
            self._check(duration)
        runs = subjects.describe(view.runs, view.subject.kind)
        while True:
            gone: list[Instance] = []
            try:
                with self.registry.locked():
                    instance = self.registry.find(self._settings.store, backend.name, view.subject.name)
                    if instance is None or not self._is_reusable(instance, view, runs):
                        old, instance = instance, self._new(backend, view, runs, owner, duration)
                        gone = self._evict(backend, instance, old)
                    instance.subject = dataclasses.replace(instance.subject, title=view.subject.title)
                    is_idle = not (instance.active or self.registry.has_supervisor(instance))
                    if subjects.add_runs(instance, runs, rename=is_idle):
                        Path(instance.folder, PROGRESS).unlink(missing_ok=True)  # its mirror is made anew
                    for run in view.runs:
                        subjects.record_requirements(instance, run)
                    instance.used_at = time.time()
                    if (instance.active and instance.supervisor) or self._start_supervisor(
                        backend, instance, renew
                    ):
                        self.registry.save(instance)
                        return instance
            finally:
                for each in gone:
                    self._destroy(each)
            self._await_end(instance)  # its previous supervisor is still exiting

    def stop(self, instance: Instance, reason: StopReason = "asked") -> Instance:
        with self.registry.updating(instance) as current:
            # An open tab restarts one that went idle or crashed, but not after this.
            if current and (current.active or current.reason in ("idle", "crashed")):
                current.end(reason)
        if current is None:
            raise NotFoundError(f"Instance {instance.id} has been deleted.")
        self._terminate(current)
        return current

    def delete(self, instance: Instance) -> None:
        with self.registry.locked():
            if current := self.registry.current(instance):
                self.registry.remove(current)
        if current:
            self._destroy(current)

    def set_duration(self, instance: Instance, duration: float) -> Instance:
        """Sets the lifetime, counted from the instance's start, and stops it if that has passed."""
        self._check(duration)
        with self.registry.updating(instance) as current:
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

    def _is_reusable(self, instance: Instance, view: ViewRequest, runs: dict[str, ShownRun]) -> bool:
        # An attempt that has left the store must leave the mirror too.
        known = [run for run in view.runs if run.id in instance.runs]
        stored = all(run.choose(attempt_id=instance.runs[run.id].attempt) for run in known)
        return stored and self.is_allowed(instance) and not eviction.is_outdated(instance, runs)

    def _new(
        self,
        backend: ViewerBackend,
        view: ViewRequest,
        runs: dict[str, ShownRun],
        owner: str,
        duration: float | None,
    ) -> Instance:
        name, now = os.urandom(4).hex(), time.time()
        instance = Instance(
            id=name,
            backend=backend.name,
            subject=view.subject,
            home=self._settings.store,
            owner=owner,
            folder=str(user_folder("XDG_CACHE_HOME", ".cache") / "viewers" / name),
            duration=duration or self._options.viewer_lifetime,
            created_at=now,
            started_at=now,
            used_at=now,
        )
        subjects.add_runs(instance, runs)
        return instance

    def _evict(self, backend: ViewerBackend, new: Instance, old: Instance | None) -> list[Instance]:
        """Removes the records that the new instance displaces, or none if there is no room even so."""
        others = [each for each in self.registry.list_all() if not (old and each.id == old.id)]
        gone = eviction.superseded(new, others)
        gone += [each for each in others if each not in gone and eviction.is_abandoned(each, time.time())]
        rest = [each for each in others if each not in gone and self.is_allowed(each)]
        gone += eviction.choose_evictions(new, rest, self._options.viewers_per_user, backend.asks_at_limit)
        gone += [old] if old else []
        for each in gone:
            self.registry.remove(each)
        return gone

    def _start_supervisor(self, backend: ViewerBackend, instance: Instance, renew: bool) -> bool:
        """Returns False if the previous supervisor has not exited yet."""
        folder, port = Path(instance.folder), free_port()  # XProf refuses port 0
        make_private_folder(folder.parent)
        make_private_folder(folder)
        lock = self.registry.acquire_supervisor_lock(instance)
        if lock is None:
            return False
        instance.state, instance.reason, instance.error, instance.output = "starting", None, "", ""
        instance.started_at, instance.server = time.time() if renew else instance.started_at, None
        viewer = [backend.title, backend.arguments(folder / "mirror", port), port]
        config = {**self._config(instance), "folder": instance.folder, "viewer": viewer}
        try:
            instance.supervisor = detached.start(
                "mldiag.viewers.supervisor", config, folder / _SUPERVISOR_LOG, [lock]
            )
        finally:
            os.close(lock)
        return True

    def _start_server(self, instance: Instance, module: str) -> None:
        with self.registry.updating(instance) as current:
            if current and current.active and not detached.find_process(current.server):
                current.server = detached.start(
                    module, self._config(instance), Path(instance.folder, "server.log")
                )

    def _config(self, instance: Instance) -> dict[str, Any]:
        """Returns what an instance's detached processes need to know, which excludes the console's logins."""
        options = ("index_url", "viewer_idle", "viewer_lifetime", "viewers_per_user")
        return {
            "registry": str(self.registry.folder),
            "key": instance.key,
            "settings": dataclasses.asdict(self._settings),
            "options": {name: getattr(self._options, name) for name in options},
        }

    def _terminate(self, instance: Instance) -> None:
        detached.send_signal(instance.server, signal.SIGKILL)
        detached.send_signal(instance.supervisor, signal.SIGTERM)
        self._await_end(instance)

    def _await_end(self, instance: Instance) -> None:
        """Waits for the supervisor in this copy of the record to exit, not for a later one."""
        deadline = time.monotonic() + _SECONDS_TO_END
        while self.registry.has_supervisor(instance):
            current = self.registry.current(instance)
            if current and current.active and current.supervisor != instance.supervisor:
                return
            if time.monotonic() > deadline + _SECONDS_TO_END:
                raise ViewerError(f"The process of instance {instance.id} does not end.")
            if time.monotonic() > deadline:
                detached.send_signal(instance.supervisor, signal.SIGKILL)
            time.sleep(0.01)

    def _destroy(self, instance: Instance) -> None:
        self._terminate(instance)
        shutil.rmtree(instance.folder, ignore_errors=True)
        self.registry.lock_file(instance).unlink(missing_ok=True)

    def _failure(self, backend: ViewerBackend, instance: Instance | None) -> ViewerError:
        if instance is None:
            return ViewerError(f"This {backend.title} was deleted while it started.")
        output = instance.output or log_tail(Path(instance.folder, _SUPERVISOR_LOG))
        return ViewerError(
            instance.error or f"{backend.title} did not start. {instance.ending or ''}", output
        )
