"""Where a user's files go, and who else can read them."""

import os
import stat

import pytest

import mldiag
from mldiag import SettingError
from mldiag.agent.preflight import check_setup
from mldiag.index.database import Database
from mldiag.model import folders
from mldiag.settings import default_store, load_settings
from tests.support.accounts import two_accounts
from tests.support.instances import finished
from tests.support.user import warnings_in

RECORD = "metrics.record('loss', 0.5)"


@pytest.fixture
def accounts():
    with two_accounts() as found:
        yield found


@pytest.fixture
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def without_a_home(account):
    account.env = {
        name: value for name, value in account.env.items() if not name.startswith(("XDG_", "HOME"))
    }


def test_the_default_store_is_private_and_a_named_one_follows_the_umask(tmp_path, usual_umask):
    named = tmp_path / "team/mldiag/store"
    for store in (default_store(), named):
        finished(store, "r")
    assert (mode(default_store()), mode(named)) == (0o700, 0o755)
    assert {mode(path) for path in named.rglob("*")} == {0o755, 0o644}


@pytest.mark.parametrize(
    "use", [mldiag.open_store, lambda: check_setup(load_settings())], ids=["read", "job"]
)
def test_an_open_default_store_is_closed_at_its_next_use(use, monkeypatch):
    monkeypatch.delenv("MLDIAG_STORE")
    finished(default_store(), "r")
    os.chmod(default_store(), 0o755)
    use()
    assert mode(default_store()) == 0o700
    assert mldiag.open_store().run("r").last_metrics == {"loss": 0.5}


@pytest.mark.parametrize("home", [{}, {"HOME": "/"}], ids=["no home", "read-only home"])
def test_without_a_home_the_run_is_recorded_privately_and_no_folder_is_named_tilde(accounts, home):
    owner, other = accounts
    without_a_home(owner)
    owner.env |= home
    assert not warnings_in(owner.run(owner.script(RECORD), "--run-id", "r").stderr)
    assert owner.json("show", "r")["last_metrics"] == {"loss": 0.5}
    assert os.listdir(owner.folder) == ["train.py"]
    temporary = owner.folder.parent / "tmp"
    assert owner.readable_files(temporary) and not other.readable_files(temporary)


def test_a_temporary_home_that_another_user_made_first_is_not_used(accounts):
    owner, other = accounts
    without_a_home(owner)
    taken = owner.folder.parent / f"tmp/mldiag-home-{owner.uid}"
    other.call(["mkdir", "-m", "777", taken])
    owner.run(owner.script(RECORD), "--run-id", "r")
    assert owner.json("show", "r")["state"] == "succeeded"
    assert os.listdir(taken) == []


@pytest.fixture
def temporary_home(tmp_path, monkeypatch):
    """This process has no home. HOME=~ is what an unexpanded ``ENV HOME=~`` leaves."""
    monkeypatch.setenv("HOME", "~")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return tmp_path / f"mldiag-home-{os.getuid()}"


def test_a_tilde_in_a_setting_or_a_variable_never_names_a_folder(temporary_home, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", "~/data")
    settings = load_settings({"store": "~/runs", "spool_dir": "~"})
    assert (settings.store, settings.spool_dir) == (f"{temporary_home}/runs", str(temporary_home))
    assert default_store() == f"{temporary_home}/data/mldiag/store"
    index = Database(settings, "sqlite:///~/index/runs.db")
    index.read(lambda connection: connection.execute(index.tables.state.select()).one())
    assert (temporary_home / "index/runs.db").exists() and not os.path.exists("~")
    with pytest.raises(SettingError, match="no-such-user, who is no user here"):
        folders.expand_home("~no-such-user/runs")


def test_a_pod_does_not_start_on_a_store_in_its_temporary_home(temporary_home, monkeypatch):
    monkeypatch.setattr("mldiag.agent.preflight._on_root_file_system", lambda _: False)  # /tmp is a volume
    assert check_setup(load_settings(), own_pod=True) is None
    with pytest.raises(SettingError, match="inside this pod"):
        check_setup(load_settings({"store": "~/runs"}), own_pod=True)
