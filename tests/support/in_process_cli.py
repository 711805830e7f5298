"""A ``user`` fixture whose reading commands run in the test's process, which saves starting Python."""

import io
import subprocess
import sys

import pytest

from mldiag.cli import main
from tests.support.user import User


class InProcessUser(User):
    """Calls the real entry point for ``mldiag`` and ``json``. Jobs still get their own processes."""

    def __init__(self, folder, capfd):
        super().__init__(folder)
        self._capfd = capfd

    def mldiag(self, *arguments, check=True, stdin=None):
        self._capfd.readouterr()
        with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as exit:
            patch.chdir(self.folder)
            patch.setattr(sys, "argv", ["mldiag", *map(str, arguments)])
            patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.read() if stdin else b"")))
            main()
        code, (stdout, stderr) = exit.value.code or 0, self._capfd.readouterr()
        assert not check or code == 0, f"exit {code}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(arguments, code, stdout, stderr)


@pytest.fixture
def user(tmp_path, capfd):
    with InProcessUser(tmp_path, capfd) as user:
        yield user
