"""Checks a job's settings before it starts, so that a mistake fails early and no run is lost."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from mldiag.model.errors import SettingError
from mldiag.model.folders import is_in_temporary_home, make_private_folder
from mldiag.settings import Settings, default_store
from mldiag.store.backends.drivers import check_driver

_FIX = "Set MLDIAG_STORE, or store=, to an object store or a shared volume."


def check_setup(settings: Settings, *, own_pod: bool = False, remote_worker: bool = False) -> str | None:
    """Checks the store, the destinations and the failure rules. Returns a warning to show, if any.

    :param own_pod: Whether the job has a pod that ends with it.
    :param remote_worker: Whether the console runs on another machine.
    :raises SettingError: If a setting is wrong, or the store would disappear with the pod.
    """
    check_driver(settings.store)
    if settings.home_store == default_store():
        # With the job's own variables, its agent might not recognize this store as the default.
        with contextlib.suppress(OSError):
            make_private_folder(settings.home_store)
    if settings.publish_to:
        from mldiag.publish.publisher import check_publishing

        check_publishing(settings)
    if settings.failure_rules:
        from mldiag.analysis.diagnosis.rules import own_rules

        own_rules(settings.failure_rules)
    # A pod's temporary folder may be a volume, but that too ends with the pod.
    if not settings.store_is_local or not (
        is_in_temporary_home(settings.store) or _on_root_file_system(Path(settings.store))
    ):
        return None
    if own_pod:
        raise SettingError(f"The store {settings.store} is inside this pod, and would end with it. {_FIX}")
    if remote_worker or "KUBERNETES_SERVICE_HOST" in os.environ:
        return f"the store {settings.store} is local to this worker, so the console may not see it. {_FIX}"
    return None


def _on_root_file_system(path: Path) -> bool:
    for folder in (path, *path.parents):
        try:
            return folder.stat().st_dev == os.stat("/").st_dev
        except OSError:
            continue
    return True
