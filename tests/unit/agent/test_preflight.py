"""The checks before a job starts."""

import os

import pytest

from mldiag import SettingError
from mldiag.agent.preflight import check_setup
from mldiag.settings import load_settings
from tests.support.user import warnings_in


def test_a_local_store_in_a_pod_is_never_silent(user):
    on_the_root = load_settings({"store": "/no-such-folder/store"})
    with pytest.raises(SettingError, match="inside this pod"):
        check_setup(on_the_root, own_pod=True)
    assert "may not see it" in check_setup(on_the_root, remote_worker=True)
    assert check_setup(on_the_root) is None
    assert check_setup(load_settings({"store": "/dev/shm/a-volume"}), own_pod=True) is None
    in_a_pod = user.run(["true"], env={"KUBERNETES_SERVICE_HOST": "127.0.0.1"})
    assert len(warnings_in(in_a_pod.stderr)) == (user.folder.stat().st_dev == os.stat("/").st_dev)
