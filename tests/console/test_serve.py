"""``mldiag serve`` as a process, and the viewers that it starts."""

import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.console import curve, get, gone, start_console, start_console_process, viewers_of
from tests.support.user import wait_for

POINTS = {0: 3.0, 1: 2.0, 2: 1.0}


@pytest.fixture
def recorded(user):
    user.run(
        user.script("for step in range(3): metrics.record('loss', 3 - step, step=step)"), "--run-id", "r"
    )
    return user


def test_a_busy_port_is_named_with_the_way_out(user):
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


def test_twenty_clicks_start_one_viewer_and_the_next_restarts_a_crashed_one(recorded):
    url, console = start_console_process(recorded)
    # Different addresses, which do not share their work before they come to the viewer.
    links = [f"{url}/runs/r/tensorboard?click={click}" for click in range(20)]
    with ThreadPoolExecutor(20) as clicks:
        answers = list(clicks.map(get, links))
    assert [answer.status_code for answer in answers] == [200] * 20
    (first,) = viewers_of(console.pid)
    assert list(curve(answers[0].url).values()) == [POINTS]

    helpers = first.children(recursive=True)
    first.kill()
    wait_for(lambda: gone(first))
    assert list(curve(get(links[0]).url).values()) == [POINTS]
    (second,) = viewers_of(console.pid)
    assert second.pid != first.pid
    wait_for(lambda: all(map(gone, helpers)), what="the crashed viewer's helpers to end")


def test_a_launch_that_fails_says_why(recorded):
    broken = recorded.folder / "broken/tensorboard"
    broken.mkdir(parents=True)
    (broken / "__init__.py").write_text("raise ImportError('protobuf is too <old>')")
    url = start_console(recorded, env={"PYTHONPATH": str(broken.parent)})
    answer = get(f"{url}/runs/r/tensorboard")
    assert answer.status_code == 502
    assert "TensorBoard exited with code 1" in answer.text
    assert "ImportError: protobuf is too &lt;old&gt;" in answer.text


def test_a_cache_folder_that_cannot_be_made_is_named(recorded):
    (recorded.folder / "file").touch()
    url = start_console(recorded, env={"XDG_CACHE_HOME": str(recorded.folder / "file")})
    answer = get(f"{url}/runs/r/tensorboard")
    assert answer.status_code == 502 and "XDG_CACHE_HOME" in answer.text


def test_viewers_and_mirrors_do_not_outlive_the_console(recorded):
    cache = recorded.folder / "xdg/cache/mldiag/viewers"
    address = "/runs/r/tensorboard"
    for ending, exit_code, folders_left in [(signal.SIGKILL, -9, 1), (signal.SIGINT, 0, 0)]:
        url, console = start_console_process(recorded)
        viewer_address = get(url + address).url
        assert list(curve(viewer_address).values()) == [POINTS]
        address = viewer_address.path  # a tab that was left open works with the next console
        (viewer,) = viewers_of(console.pid)
        started = [viewer, *viewer.children(recursive=True)]

        os.kill(console.pid, ending)
        assert console.wait(60) == exit_code
        wait_for(lambda: all(map(gone, started)), what="the viewer to end")  # noqa: B023
        assert len(list(cache.iterdir())) == folders_left
        assert len(console.log.read_text().splitlines()) == 1
