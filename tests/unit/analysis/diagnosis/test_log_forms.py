"""How a log was decorated, saved or padded does not change the answer."""

import bz2
import gzip
import lzma

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mldiag.model.causes import CAUSES
from tests.support.failure_logs import DECORATIONS, ONE_OF_EACH, OOM, SITUATIONS, WATCHDOG
from tests.support.in_process_cli import user as user
from tests.support.verdicts import steps, traceback, verdict_on

FILE_FORMATS = {
    "gzip": lambda text: gzip.compress(text[:99].encode()) + gzip.compress(text[99:].encode()),
    "gzip, cut off": lambda text: gzip.compress(text.encode())[:-6],
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz of UTF-16": lambda text: lzma.compress(text.encode("utf-16")),
    **{
        name: lambda text, name=name: text.encode(name)
        for name in ("utf-8-sig", "utf-16-be", "utf-32", "cp1252")
    },
}


@pytest.mark.parametrize("decorate", DECORATIONS.values(), ids=DECORATIONS)
def test_a_decorated_log_gets_the_same_verdict(decorate):
    cases = {**SITUATIONS, **{cause: (line, 1, cause) for cause, line in ONE_OF_EACH.items()}}
    found = {
        name: verdict_on("\n".join(map(decorate, log.splitlines())).encode(), exit_code).cause
        for name, (log, exit_code, _) in cases.items()
    }
    assert found == {name: cause for name, (_, _, cause) in cases.items()}


@pytest.mark.parametrize("save", FILE_FORMATS.values(), ids=FILE_FORMATS)
def test_a_file_and_standard_input_read_alike_however_they_are_saved(user, save):
    (user.folder / "job.log").write_bytes(save("café\n" + steps(1, 9) + traceback(OOM)))
    verdict = user.json("diagnose", "--log", "job.log", "--exit-code", "1")
    assert (verdict["cause"], verdict["evidence"][0], verdict["retry"]) == ("device_oom", OOM, False)
    with (user.folder / "job.log").open("rb") as file:
        assert user.json("diagnose", stdin=file) == verdict


def test_each_log_file_keeps_its_own_rank(user):
    (user.folder / "rank1.log").write_text(steps(1, 2) + traceback(OOM))
    (user.folder / "rank0.log").write_text(steps(1, 9) + WATCHDOG)
    verdict = user.json("diagnose", "--log", "rank1.log", "--log", "rank0.log")
    assert (verdict["cause"], verdict["rank"]) == ("device_oom", 1)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "Name a run"),
        (("--log", "absent.log"), "does not exist"),
        (("latest", "--log", "-"), "not both"),
        (("--log", "packed"), "zstd -dc"),
    ],
)
def test_wrong_usage_names_the_fix(user, arguments, message):
    (user.folder / "packed").write_bytes(b"\x28\xb5\x2f\xfd....")
    done = user.mldiag("diagnose", *arguments, check=False)
    assert (done.returncode, message in done.stderr, done.stdout) == (2, True, "")


FRAGMENTS = [
    *(line for log, _, _ in SITUATIONS.values() for line in log.splitlines()),
    "{",
    '"log": "',
    "    | ",
]


@given(
    st.lists(st.one_of(st.sampled_from(FRAGMENTS), st.text(), st.just("\n"))),
    st.none() | st.integers(-300, 300),
)
def test_any_text_gets_a_verdict(pieces, exit_code):
    assert verdict_on("".join(pieces).encode(), exit_code).cause in CAUSES
