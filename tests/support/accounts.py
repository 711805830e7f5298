"""Real users of this machine, for tests of what one may read of another's. Only root can act as them."""

import contextlib
import json
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.instance_records import end_instances
from tests.support.user import User

_ASK = """
import http.client, json, sys
from urllib.parse import urlsplit

def ask(url, headers):
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc, timeout=60)
    connection.request("GET", parts.path + "?" + parts.query, headers=headers)
    answer = connection.getresponse()
    return answer.status, answer.read().decode(errors="replace")

urls, headers = json.load(sys.stdin)
print(json.dumps([ask(url, headers) for url in urls]))
"""


class Account(User):
    """A user with default settings and the usual umask, whose folder anyone may enter. It has no name."""

    def __init__(self, folder, uid):
        super().__init__(folder)
        self.uid, self.store = uid, folder / "xdg/data/mldiag/store"
        del self.env["MLDIAG_STORE"]
        self.env |= {"HOME": str(folder), "TMPDIR": str(folder.parent / "tmp")}

    def start(self, command, env=(), **options):
        identity = {"user": self.uid, "group": self.uid, "extra_groups": [], "umask": 0o022}
        return super().start(command, env, **{**identity, **options})

    def ask(self, *urls, headers=None):
        """Requests URLs as this user, and returns the status and text of each response."""
        process = self.start([sys.executable, "-S", "-c", _ASK], stdin=subprocess.PIPE)
        answers, errors = process.communicate(json.dumps([urls, headers or {}]), timeout=180)
        assert process.returncode == 0, errors
        return json.loads(answers)

    def readable_files(self, folder):
        """Finds the files that this user can read. It uses full paths, since listing may be forbidden."""
        paths = [path for path in folder.rglob("*") if path.is_file()]
        script = 'for path; do if [ -r "$path" ]; then echo "$path"; fi; done'
        return self.call(["sh", "-c", script, "sh", *paths]).stdout.splitlines()


@contextlib.contextmanager
def two_accounts():
    """Yields an owner and another user. They share a temporary directory."""
    if os.geteuid() != 0:
        pytest.skip("only root can act as two other users")
    taken = {entry.pw_uid for entry in pwd.getpwall()}
    uids = [uid for uid in range(61000, 61100) if uid not in taken][:2]
    with contextlib.ExitStack() as stack:
        root = Path(tempfile.mkdtemp(prefix="mldiag-accounts-", dir="/tmp"))  # pytest's own is private
        stack.callback(shutil.rmtree, root, ignore_errors=True)
        root.chmod(0o755)
        (root / "tmp").mkdir()
        (root / "tmp").chmod(0o1777)
        accounts = []
        for uid in uids:
            folder = root / str(uid)
            folder.mkdir()
            folder.chmod(0o755)
            try:
                os.chown(folder, uid, uid)
                stack.callback(end_instances, folder)
                accounts.append(stack.enter_context(Account(folder, uid)))
                accounts[-1].call([sys.executable, "-c", "import mldiag"])
            except (OSError, AssertionError):
                pytest.skip("other users cannot run this checkout")
        yield accounts
