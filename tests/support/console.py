"""Starts ``mldiag serve`` as a user does."""

import re
import tempfile
from pathlib import Path

from tests.support.user import MLDIAG, wait_for


def start_console(user, *flags, port=0, env=()):
    """Returns its URL, without a closing slash. It ends with ``user``."""
    return start_console_process(user, *flags, port=port, env=env)[0]


def start_console_process(user, *flags, port=0, env=()):
    """Returns its URL and its process. What it prints is in the file ``process.log``."""
    with tempfile.NamedTemporaryFile(dir=user.folder, prefix="console-", suffix=".log", delete=False) as log:
        process = user.start([MLDIAG, "serve", "--port", port, *flags], env=env, stdout=log, stderr=log)
    process.log = Path(log.name)

    def address():
        assert process.poll() is None, f"the console ended:\n{process.log.read_text()}"
        return re.search(r"console is at (http://127\.0\.0\.1:\d+)/", process.log.read_text())

    # It listens before it says so.
    return wait_for(address, what="the console")[1], process
