"""``mldiag serve`` as a process, and what it says when a viewer cannot start."""

import socket
import sys

import pytest

from tests.support.console import get, start_console


@pytest.fixture
def recorded(user):
    user.run(
        user.script("for step in range(3): metrics.record('loss', 3 - step, step=step)"), "--run-id", "r"
    )
    return user


def test_a_busy_port_is_named_with_the_fix(user):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        ended = user.mldiag("serve", "--port", port, check=False)
    assert (ended.returncode, ended.stdout) == (1, "")
    assert ended.stderr.startswith(f"mldiag: Port {port} is in use") and "--port" in ended.stderr


def test_without_the_extra_it_says_how_to_install_it(user):
    program = "import sys; sys.modules['fastapi'] = None; from mldiag.cli import main; main()"
    ended = user.call([sys.executable, "-c", program, "serve", "--port", "0"], check=False)
    assert ended.returncode == 1
    assert "fastapi not found" in ended.stderr and "pip install '.[console]'" in ended.stderr


def test_a_launch_that_fails_says_why(recorded):
    broken = recorded.folder / "broken/tensorboard"
    broken.mkdir(parents=True)
    (broken / "__init__.py").write_text("raise ImportError('protobuf is too <old>')")
    url = start_console(recorded, env={"PYTHONPATH": str(broken.parent)})
    answer = get(f"{url}/runs/r/tensorboard")
    assert answer.status_code == 502
    assert "TensorBoard exited with code 1" in answer.text
    assert "ImportError: protobuf is too &lt;old&gt;" in answer.text
    (failed,) = recorded.json("tensorboard", "list")
    assert (failed["state"], failed["ending"]) == ("failed", "TensorBoard exited with code 1.")

    ended = recorded.mldiag("tensorboard", "start", "r", env={"PYTHONPATH": str(broken.parent)}, check=False)
    assert ended.returncode == 1 and "ImportError: protobuf is too <old>" in ended.stderr


def test_a_cache_folder_that_cannot_be_made_is_named(recorded):
    (recorded.folder / "file").touch()
    url = start_console(recorded, env={"XDG_CACHE_HOME": str(recorded.folder / "file")})
    answer = get(f"{url}/runs/r/tensorboard")
    assert answer.status_code == 502 and "XDG_CACHE_HOME" in answer.text
