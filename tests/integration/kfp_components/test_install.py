"""Steps whose image has no mldiag. A bare virtual environment stands for the image."""

import hashlib
import http.server
import json
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from mldiag.remote import installer
from mldiag_kfp import instrument
from tests.integration.kfp_components.backend import Pod, container_running
from tests.support.user import ROOT, warnings_in

pytestmark = [pytest.mark.usefixtures("volume"), pytest.mark.xdist_group("kfp-install")]

JOB = """
import importlib.util, json, sys
from mldiag import metrics
metrics.record("loss", 0.5, step=1)
print(json.dumps([name for name in sys.argv[1:] if importlib.util.find_spec(name)]))
"""
PACKAGES = ("mldiag", "mldiag_kfp", "fsspec", "psutil", "click", "kfp")
training = container_running("python", "-c", JOB, *PACKAGES)
failing = container_running("sh", "-c", "echo ran; exit 7")


def run(*command, **options):
    subprocess.run(list(map(str, command)), check=True, capture_output=True, **options)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repository")
    for name in ("mldiag", "airflow_provider_mldiag", "kfp_components"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.test", "-c", "commit.gpgsign=false"]
    run("git", *author, "commit", "-m", "Start", cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("built wheels")
    run(sys.executable, "-m", "build", "--wheel", "--outdir", folder, repository)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def python_with_pip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")
    run(sys.executable, "-m", "venv", folder)
    return folder


@pytest.fixture
def image(user):
    """Puts a few tools and the given Python on the step's PATH, and nothing else."""
    tools, scratch = user.folder / "tools", user.folder / "scratch"
    tools.mkdir()
    scratch.mkdir()
    for name in ("sh", "mkdir", "git", "uname"):
        (tools / name).symlink_to(shutil.which(name))
    return lambda *venvs: {
        "PATH": ":".join([*(f"{venv}/bin" for venv in venvs), str(tools)]),
        "TMPDIR": str(scratch),
    }


def assert_recorded(user, pod, done):
    (recorded,) = user.runs()
    assert json.loads(done.stdout) == ["mldiag"]
    assert done.stderr.startswith(f"mldiag: run {recorded.id}: ")
    assert not warnings_in(done.stderr)
    assert (recorded.state, pod.metadata("mldiag_metrics")) == ("succeeded", {"loss": 0.5})
    assert not list((user.folder / "scratch").iterdir())


def assert_ran_alone(user, pod, env, reason):
    done = pod.run(env, check=False)
    assert (done.returncode, done.stdout) == (7, "ran\n")
    assert len(warnings_in(done.stderr)) == 1
    assert reason in done.stderr
    assert not user.store.exists()
    assert not list((user.folder / "scratch").iterdir())
    pod.assert_placeholder_outputs()
    return done


def test_a_wheel_is_installed_privately_and_the_job_sees_only_mldiag(user, image, python_with_pip, wheel):
    pod = Pod(user, instrument(training, install_from=wheel))
    assert_recorded(user, pod, pod.run(image(python_with_pip)))
    assert not list(python_with_pip.glob("lib/*/site-packages/*mldiag*"))


@pytest.mark.parametrize("is_whole", [True, False], ids=["whole", "one is missing"])
def test_a_wheel_in_parts_is_joined_and_checked(user, image, python_with_pip, wheel, is_whole):
    data = wheel.read_bytes()
    third = len(data) // 3 + 1
    for number in (0, 1, 2) if is_whole else (0, 2):
        (user.folder / f"{wheel.name}.{number:03}").write_bytes(data[number * third :][:third])
    source = f"{(user.folder / wheel.name).as_uri()}#sha256={hashlib.sha256(data).hexdigest()}"
    pod = Pod(user, instrument(training if is_whole else failing, install_from=source))
    if is_whole:
        assert_recorded(user, pod, pod.run(image(python_with_pip)))
    else:
        assert_ran_alone(user, pod, image(python_with_pip), "DO NOT MATCH")


def test_a_git_url_is_installed_even_by_a_python_without_pip(user, image, repository):
    run(sys.executable, "-m", "venv", "--without-pip", user.folder / "bare")
    pod = Pod(user, instrument(training, install_from=f"git+{repository.as_uri()}"))
    assert_recorded(user, pod, pod.run(image(user.folder / "bare")))


def test_when_disabled_a_job_that_imports_mldiag_still_runs(user, image, python_with_pip, wheel):
    pod = Pod(user, instrument(training, install_from=wheel))
    done = pod.run({**image(python_with_pip), "MLDIAG_DISABLE": "1"})
    assert (json.loads(done.stdout), done.stderr) == (["mldiag"], "")
    assert not user.store.exists()
    pod.assert_placeholder_outputs()


def test_a_failed_download_shows_why_without_the_secret_and_the_command_runs(user, image, python_with_pip):
    asked = []

    class Refusing(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(403)

    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/mldiag_pipelines-1-py3-none-any.whl?${{SIGNED}}"
        env = {**image(python_with_pip), "SIGNED": "s=hunter22", "no_proxy": "127.0.0.1"}
        done = assert_ran_alone(user, Pod(user, instrument(failing, install_from=url)), env, "403")
        server.shutdown()
    assert asked == ["/mldiag_pipelines-1-py3-none-any.whl?s=hunter22"]
    assert "hunter22" not in done.stderr


def test_without_a_source_nothing_is_installed_and_the_command_runs(user, image, python_with_pip):
    assert_ran_alone(user, Pod(user, instrument(failing)), image(python_with_pip), "pass install_from=")


def test_without_python_the_command_runs(user, image):
    pod = Pod(user, instrument(failing, install_from="/wheels/mldiag.whl"))
    assert_ran_alone(user, pod, image(), "no Python 3.10 or later")


def test_with_a_python_that_is_too_old_the_command_runs(user, image):
    run(sys.executable, "-m", "venv", "--without-pip", user.folder / "old")
    site = next(user.folder.glob("old/lib/*/site-packages"))
    (site / "old.pth").write_text("import sys; sys.version_info = (3, 9, 0, 'final', 0)\n")
    pod = Pod(user, instrument(failing, install_from="/wheels/mldiag.whl"))
    assert_ran_alone(user, pod, image(user.folder / "old"), "no Python 3.10 or later")


@pytest.mark.parametrize(
    ("store", "extra"),
    [("gs://b/x", "[google]"), ("s3://b", "[s3]"), ("minio://b", "[s3]"), ("/mnt/runs", "")],
)
def test_the_stores_driver_comes_with_a_direct_reference(store, extra):
    wanted = installer.requirement("x.whl", store)
    assert wanted == f"mldiag-pipelines{extra} @ {(Path.cwd() / 'x.whl').as_uri()}"
