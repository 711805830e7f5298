"""``mldiag doctor``. Buckets and PostgreSQL are tried in tests/cluster."""

import sys

import pytest

from mldiag.viewers.ports import free_port
from tests.support.console import start_console
from tests.support.user import strict_json


def doctor(user, *flags, **env):
    done = user.mldiag("doctor", "--json", *flags, env=env, check=False)
    found = strict_json(done.stdout)
    assert done.returncode == any(each["state"] == "failed" for each in found)
    assert all(bool(each["fix"]) == (each["state"] != "ok") for each in found)
    return [(each["check"], each["state"], f"{each['detail']} {each['fix']}") for each in found]


@pytest.fixture
def bare(user):
    user.call([sys.executable, "-m", "venv", "--without-pip", "bare"])
    return user.folder / "bare"


def test_a_sound_machine_passes_with_real_captures_and_is_left_as_it_was(user):
    found = doctor(
        user, MLDIAG_CONSOLE_URL=start_console(user), MLDIAG_INDEX_URL=f"sqlite:///{user.folder}/i.db"
    )
    checks = ["settings", "store", "spool", *["profiler"] * 3, "viewers", "console", "index"]
    assert [each[:2] for each in found] == [(check, "ok") for check in checks]
    assert (list(user.store.iterdir()), list(user.spools.iterdir())) == ([], [])


def test_each_fault_is_found_in_one_go_with_its_fix(user, bare):
    (user.folder / "file").touch()
    (next(bare.glob("lib/*/site-packages")) / "jax.py").write_text("raise ImportError('no libcudnn.so.9')")
    (user.folder / "broken").mkdir()
    (user.folder / "broken/xprof.py").write_text("raise ImportError('protobuf is too old')")
    found = doctor(
        user,
        *("--python", bare / "bin/python", "--store", "file/store"),
        MLDIAG_SPOOL_DIR="file/spool",
        MLDIAG_CONSOLE_URL=f"http://127.0.0.1:{free_port()}",
        MLDIAG_INDEX_URL="nodriver://me:hunter22@127.0.0.1/db",
        PYTHONPATH=str(user.folder / "broken"),
    )
    wanted = [
        ("store", "failed", "Make that folder writable"),
        ("spool", "failed", "Set spool_dir"),
        ("profiler", "failed", "no libcudnn.so.9"),
        ("viewers", "failed", "protobuf is too old"),
        ("console", "warning", "does not answer from here"),
        ("index", "failed", "Install its driver"),
    ]
    assert [each[:2] for each in found[1:]] == [each[:2] for each in wanted]
    assert [text for (*_, text), (*_, told) in zip(wanted, found[1:], strict=True) if text not in told] == []
    assert "hunter22" not in str(found)


def test_what_may_be_right_here_is_only_a_warning(user, bare):
    done = user.mldiag("doctor", "--python", bare / "bin/python", env={"KUBERNETES_SERVICE_HOST": "unused"})
    warned = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("warning")]
    assert (warned[-2:], "Set MLDIAG_CONSOLE_URL" in done.stdout) == (["profiler", "console"], True)


def test_a_wrong_setting_is_the_finding(user):
    ((check, state, told),) = doctor(user, MLDIAG_PROFILE="110-100")
    assert (check, state, "MLDIAG_PROFILE" in told) == ("settings", "failed", True)
