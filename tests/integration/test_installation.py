"""The package as users get it: from a wheel or a git URL, outside the checkout."""

import shutil
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.traces import executions
from tests.support.user import ROOT, TRAIN


@pytest.fixture
def source(user):
    """The files that a clone would have, as a repository of their own."""
    listed = user.call(["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"], cwd=ROOT)
    folder = user.folder / "source"
    for name in filter(lambda name: (ROOT / name).is_file(), listed.stdout.split("\0")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost"]
    for step in (["init", "-q"], ["add", "."], ["commit", "-qm", "source"]):
        user.call([*git, *step], cwd=folder)
    return folder


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_the_installed_core_is_small_and_runs_the_job(user, source, way):
    requirement = f"git+file://{source}"
    if way == "wheel":
        user.call([sys.executable, "-m", "build", "--outdir", "dist", source])
        (requirement,) = (user.folder / "dist").glob("*.whl")
        packed = set(zipfile.ZipFile(requirement).namelist())
        assets = [path for path in (source / "mldiag/console").rglob("*") if path.is_file()]
        assert {str(path.relative_to(source)) for path in assets} <= packed
        assert {"mldiag_kfp/__init__.py", "airflow_provider_mldiag/plugin.py"} <= packed
    user.call([sys.executable, "-m", "venv", "--without-pip", "installed"])
    user.call([sys.executable, "-m", "pip", "--python", "installed/bin/python", "install", requirement])
    shutil.rmtree(source)
    assert len(list(user.folder.glob("installed/lib/*/site-packages/*.dist-info"))) <= 12
    job = [
        sys.executable,
        "-c",
        f"import mldiag, runpy; print(mldiag.__file__); runpy.run_path({TRAIN!r}, run_name='__main__')",
    ]
    done = user.call(["installed/bin/mldiag", "run", "--profile", "100-110", "--", *job])
    assert Path(done.stdout.splitlines()[0]).resolve().is_relative_to(user.folder / "installed")
    run = user.latest()
    assert (len(run.series("loss")), executions(run.profiles[0].path, "train_step")) == (300, 11)
    assert "succeeded" in user.call(["installed/bin/mldiag", "show", "latest"]).stdout
