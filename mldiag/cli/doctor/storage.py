"""Checks the store and the spool by using them as a job would."""

from __future__ import annotations

import contextlib
import os
import re
import time

from mldiag.agent.preflight import check_setup
from mldiag.agent.spool import Spool
from mldiag.cli.doctor.result import FAILED, OK, WARNING, CheckResult
from mldiag.job import Job
from mldiag.model.concurrency import at_most
from mldiag.model.errors import SettingError, StoreError
from mldiag.model.identity import new_dated_id
from mldiag.settings import Settings
from mldiag.store.backends.credentials import SECRET_FOLDER_VARIABLE, protocol_of
from mldiag.store.backends.files import Files

_FOLDER = "doctor"
_RIGHTS = {"s3": "s3:PutObject, s3:GetObject and s3:ListBucket", "gs": "roles/storage.objectUser"}
_LOGIN = f"Give this machine an identity, or name a folder of keys in {SECRET_FOLDER_VARIABLE}."
_FIXES = (
    (r"expired", "Renew the credentials."),
    (r"credentials|anonymous|access ?key|signature|\b401\b", _LOGIN),
    (r"bucket.*not exist|NoSuchBucket|FileNotFound|\b404\b", "Create the bucket, or correct its name."),
    (r"denied|forbidden|Permission|\b403\b", "Give this identity {rights} there."),
)


def store(settings: Settings) -> CheckResult:
    location = settings.store
    try:
        warning = check_setup(settings)
        seconds = at_most(settings.exit_wait, lambda: _round_trip(Files(location)))
    except SettingError as error:
        problem, _, fix = str(error).partition(". ")
        return CheckResult("store", FAILED, problem, fix or "Correct it.")
    except (StoreError, TimeoutError) as error:
        told = str(error) if isinstance(error, StoreError) else f"{location} gave {error}"
        return CheckResult("store", FAILED, Job(settings, "").masker().text(told), _fix(settings, error))
    if warning:
        problem, _, fix = warning.rpartition(". Set")
        return CheckResult("store", WARNING, problem, f"Set{fix}")
    return CheckResult("store", OK, f"{location} can be written, listed and read ({seconds:.2f} s)")


def spool(settings: Settings) -> CheckResult:
    try:
        made = Spool.create(Job(settings, "doctor").masked(Job(settings, "").masker()))
    except OSError as error:
        return CheckResult(
            "spool", FAILED, f"it cannot be made: {error}", "Set spool_dir to a writable local folder."
        )
    made.remove()
    made.release()
    return CheckResult("spool", OK, f"{made.path.parent} can be written")


def _round_trip(files: Files) -> float:
    name, started_at = new_dated_id(), time.monotonic()
    path = f"{_FOLDER}/{name}"
    files.write(path, b"first")
    try:
        files.write(path, b"second")  # Jobs replace files, and on GCS that needs delete permission.
        if name not in files.names(_FOLDER) or files.read(path) != b"second":
            raise FileNotFoundError(path)
    except FileNotFoundError:
        raise StoreError(f"The store {files.location} does not give back what was just written") from None
    finally:
        with contextlib.suppress(StoreError, OSError):  # Jobs work without permission to remove files.
            files.remove(path)
            if files.is_local:
                os.rmdir(files.address(_FOLDER))
    return time.monotonic() - started_at


def _fix(settings: Settings, error: Exception) -> str:
    if settings.store_is_local:
        return "Make that folder writable for this user, or set MLDIAG_STORE to another."
    cause = f"{type(error.__cause__).__name__} {error.__cause__}"
    fix = next((fix for sign, fix in _FIXES if re.search(sign, cause, re.IGNORECASE)), None)
    rights = _RIGHTS.get(protocol_of(settings.store), "the rights to write, list and read")
    return (
        fix.format(rights=rights) if fix else "Check the store's address, and that this machine can reach it."
    )
