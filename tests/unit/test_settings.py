"""Where settings come from, and how wrong ones are reported."""

import pytest

from mldiag import SettingError
from mldiag.plans.policy import chooses
from mldiag.settings import load_console_settings, load_fleet_settings, load_settings


@pytest.fixture
def settings_file(tmp_path, monkeypatch):
    monkeypatch.delenv("MLDIAG_STORE")
    path = tmp_path / "xdg/config/mldiag/settings.toml"
    path.parent.mkdir(parents=True)
    return path


def test_arguments_beat_variables_beat_the_orchestrator_beats_the_file(settings_file, monkeypatch):
    settings_file.write_text('store = "/f"\nprofile = 4\ndeployment = "f"\nimage = "f"')
    monkeypatch.setenv("MLDIAG_STORE", "/v")
    monkeypatch.setenv("MLDIAG_PROFILE", "2")
    monkeypatch.setenv("MLDIAG_IMAGE", "")
    found = load_settings(
        {"store": "/a", "profile": None}, {"store": "/o", "profile": "3", "deployment": "o"}
    )
    assert (found.store, found.profile, found.deployment, found.image) == ("/a", "2", "o", "f")
    assert found.home_store == "/v"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_the_file_reads_as_people_save_it(settings_file, encoding, newline):
    lines = [
        "[mldiag]",
        'Store = "/d\u00e4ta"',
        "",
        'Exit-Wait = "2 min"',
        'log_limit\xa0=\xa0"1MB"',
        "profile = false",
    ]
    settings_file.write_bytes(newline.join(lines).encode(encoding))
    found = load_settings()
    assert (found.store, found.exit_wait, found.log_limit, found.profile) == ("/d\u00e4ta", 120, 10**6, "off")


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ('consol_url = "x"', "Did you mean console_url"),
        ("store = /data", "not valid TOML"),
        ('store = "s3:/bucket"', "two slashes"),
        ('store = "sftp://me:hunter2@host/x"', "holds a password"),
        ('console_url = "host:80"', "must look like"),
        ("exit_wait = -1", "above zero"),
        ('disable = "maybe"', "true or false"),
        ('profile = "5-1"', "ends before it starts"),
    ],
)
def test_a_wrong_setting_names_its_place_and_the_fix(settings_file, line, says):
    settings_file.write_text(line)
    with pytest.raises(SettingError, match=says) as raised:
        load_settings()
    assert str(settings_file) in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_the_off_switch_works_while_a_setting_is_wrong(monkeypatch):
    monkeypatch.setenv("MLDIAG_PROFILE", "nonsense")
    monkeypatch.setenv("MLDIAG_DISABLE", "1")
    assert load_settings().disable


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ('console_token = "hunter2"', "at least 16 characters"),
        ('console_user_header = "X-User: me"', "not the name of a header"),
        ('trusted_proxies = ["10.0.0.0/8", "proxy"]', "'proxy' is not an IP address"),
        ('viewer_url = "https://me:hunter2@host"', "without a login"),
    ],
)
def test_a_wrong_setting_of_the_console_stops_no_job(settings_file, line, says):
    settings_file.write_text(line)
    assert load_settings().deployment == "default"
    with pytest.raises(SettingError, match=says) as raised:
        load_console_settings()
    assert "hunter2" not in str(raised.value)


def test_the_consoles_secrets_are_not_shown(monkeypatch):
    for name in ("CONSOLE_TOKEN", "VIEWER_SECRET", "INDEX_URL"):
        monkeypatch.setenv(f"MLDIAG_{name}", "hunter2-" * 3)
    assert load_console_settings().console_token == "hunter2-" * 3
    assert "hunter2" not in repr([load_settings(), load_console_settings()])


@pytest.mark.parametrize(
    "text",
    [
        "train_*,tag:ml",
        ' "train_*" , TAG: ml ',
        '["train_*", "tag:ml"]',
        "train_*\ntag:ml",
        "train_* tag:ml",
        "train_[a-z];tag:ml",
    ],
)
def test_the_policys_list_is_read_as_people_write_it(text):
    policy = load_fleet_settings({"policy": text}).policy
    dags = [("train_a", []), ("x", ["ml"]), ("ml", []), ("x", ["train_a"])]
    assert [chooses(policy, *dag) for dag in dags] == [True, True, False, False]
