"""How a log was dressed, saved or padded does not change the answer."""

import bz2
import gzip
import json
import lzma
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mldiag.analysis.diagnosis.log_filter import LogFilter
from mldiag.analysis.diagnosis.rules import load_rules
from mldiag.model.causes import CAUSES
from tests.support.verdicts import steps, traceback, verdict_on
from tests.unit.analysis.diagnosis.test_choice import ONE_OF_EACH, OOM, SITUATIONS, WATCHDOG

DRESSINGS = {
    "colours": lambda line: "\x1b[31m" + line.replace(" ", "\x1b[0m \x1b[1;31m") + "\x1b[0m",
    "CloudWatch's colours": lambda line: f"#033[34m{line}#033[0m",
    "CRLF": lambda line: f"{line}\r",
    "a bar before it": lambda line: f"loading: 40%|████      | 4.0M/10M\r{line}",
    "a timestamp": lambda line: f"2026-01-01T00:00:00.123456789Z {line}",
    "a bracketed time": lambda line: f"[2026-01-01 00:00:00,123] {line}",
    "a container runtime": lambda line: f"2026-01-01T00:00:00.1Z stderr F {line}",
    "Airflow 2": lambda line: f"[2026-01-01, 00:00:00 UTC] {{pod_manager.py:1}} INFO - [base] {line}",
    "Airflow 3": lambda line: json.dumps({"level": "info", "event": line, "logger": "hooks.subprocess"}),
    "Docker": lambda line: json.dumps({"log": f"{line}\n", "stream": "stderr"}),
    "Cloud Logging": lambda line: json.dumps({"severity": "ERROR", "jsonPayload": {"message": line}}),
    "plain JSON": lambda line: json.dumps({"timestamp": 1, "level": "INFO", "message": line}),
    "a rank": lambda line: f"[rank3]: {line}",
    "srun": lambda line: f" 3: {line}",
    "MPI": lambda line: f"[1,3]<stderr>:{line}",
    "Ray": lambda line: f"(RayTrainWorker pid=7, ip=10.0.0.1) {line}",
    "Vertex AI": lambda line: f"ERROR 2026-01-01 00:00:00 +0000 workerpool0-0 {line}",
}
SAVINGS = {
    "gzip": lambda text: gzip.compress(text[:99].encode()) + gzip.compress(text[99:].encode()),
    "gzip, cut off": lambda text: gzip.compress(text.encode())[:-6],
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz of UTF-16": lambda text: lzma.compress(text.encode("utf-16")),
    **{
        name: lambda text, name=name: text.encode(name)
        for name in ("utf-8-sig", "utf-16-be", "utf-32", "cp1252")
    },
}


@pytest.mark.parametrize("dress", DRESSINGS.values(), ids=DRESSINGS)
def test_a_dressed_log_gets_the_same_verdict(dress):
    cases = {**SITUATIONS, **{cause: (line, 1, cause) for cause, line in ONE_OF_EACH.items()}}
    found = {
        name: verdict_on("\n".join(map(dress, log.splitlines())).encode(), exit_code).cause
        for name, (log, exit_code, _) in cases.items()
    }
    assert found == {name: cause for name, (_, _, cause) in cases.items()}


@pytest.mark.parametrize("save", SAVINGS.values(), ids=SAVINGS)
def test_a_file_and_standard_input_read_alike_however_they_are_saved(user, save):
    (user.folder / "job.log").write_bytes(save("café\n" + steps(1, 9) + traceback(OOM)))
    verdict = user.json("diagnose", "--log", "job.log", "--exit-code", "1")
    assert (verdict["cause"], verdict["evidence"][0], verdict["retry"]) == ("device_oom", OOM, False)
    with (user.folder / "job.log").open("rb") as file:
        assert user.json("diagnose", stdin=file) == verdict


def test_each_ranks_file_is_its_own(user):
    (user.folder / "rank1.log").write_text(steps(1, 2) + traceback(OOM))
    (user.folder / "rank0.log").write_text(steps(1, 9) + WATCHDOG)
    verdict = user.json("diagnose", "--log", "rank1.log", "--log", "rank0.log")
    assert (verdict["cause"], verdict["rank"]) == ("device_oom", 1)


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ((), "Name a run"),
        (("--log", "absent.log"), "does not exist"),
        (("latest", "--log", "-"), "not both"),
        (("--log", "packed"), "zstd -dc"),
    ],
)
def test_wrong_usage_names_the_fix(user, arguments, told):
    (user.folder / "packed").write_bytes(b"\x28\xb5\x2f\xfd....")
    done = user.mldiag("diagnose", *arguments, check=False)
    assert (done.returncode, told in done.stderr, done.stdout) == (2, True, "")


@pytest.mark.parametrize("error", [OOM, "pkg.StrangeError: no rule knows this"])
@pytest.mark.parametrize("dress", [str, DRESSINGS["colours"], DRESSINGS["Airflow 3"]])
def test_a_cause_is_found_in_the_middle_of_a_long_log(error, dress):
    def dressed(text):
        return "".join(f"{dress(line)}\n" for line in text.splitlines()).encode()

    survived = dressed(traceback(ONE_OF_EACH["disk_full"]) + steps(1, 100))
    noise = dressed("[rank0]: waiting for the others\n") * 40_000
    effects = dressed(traceback("RuntimeError: NCCL error: remote process exited", prefix="[rank0]: ")) * 5000
    verdict = verdict_on(
        survived * 300 + noise + dressed(traceback(error, prefix="[rank1]: ")) + noise + effects
    )
    assert (verdict.rank, verdict.evidence[0]) == (1, f"[rank1]: {error}")


@pytest.mark.parametrize("piece", [steps(1, 9999) + traceback(OOM), "x" * 200_000])
def test_memory_does_not_grow_with_the_log(piece):
    sieve, data = LogFilter(load_rules), piece.encode()
    load_rules()
    tracemalloc.start()
    for _ in range(300):
        sieve.add(data)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * len(data) / 8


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
