"""How the components that are Python functions get mldiag into an image that lacks it."""

import importlib.util
import sys

import pytest

from mldiag_kfp.compile_time.python_components import _install_mldiag


@pytest.fixture
def without_mldiag(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    monkeypatch.setattr(sys, "path", list(sys.path))


def test_an_image_that_has_mldiag_installs_nothing():
    assert not _install_mldiag("raise SystemExit(1)", "{}", "gs://b/report", "mldiag_kfp.gate")


def test_the_folder_that_the_installer_prints_goes_first_on_the_path(without_mldiag):
    assert not _install_mldiag("", "{}", "gs://b/report", "mldiag_kfp.gate")
    assert _install_mldiag("import sys; print(*sys.argv[1:])", "options", "gs://b/report", "mldiag_kfp.gate")
    assert sys.path[0] == "options gs://b/report {} mldiag_kfp.gate"


def test_a_failed_installation_gives_the_installers_reason(without_mldiag):
    with pytest.raises(ImportError, match=r"Installing mldiag failed\. no network"):
        _install_mldiag("print('no network'); raise SystemExit(1)", "{}", "gs://b/report", "mldiag_kfp.gate")
