"""Tells those who wait for answers which processes are still loading the probe in order to give one."""

from __future__ import annotations

import contextlib
import os
import time

from mldiag.model.spool_files import LOADING_FOLDER

LOADING_SECONDS = 10.0  # nobody waits longer


def any_process_is_loading(spool: str) -> bool:
    folder = os.path.join(spool, LOADING_FOLDER)
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            with contextlib.suppress(OSError, ValueError):
                os.getpgid(int(name))  # raises if the process has gone
                if time.time() - os.path.getmtime(os.path.join(folder, name)) < LOADING_SECONDS:
                    return True
    return False
