"""Which of a log's errors is the cause. The logs are model-written."""

import json

import pytest

from mldiag.model.causes import CAUSES
from tests.support.user import ROOT
from tests.support.verdicts import steps, traceback, verdict_on

OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
WATCHDOG = "[rank0]:[E101 00:10:00.1 ProcessGroupNCCL.cpp:1] Watchdog caught collective operation timeout\n"
LAUNCHER = traceback(
    "torch.distributed.elastic.multiprocessing.errors.ChildFailedError:", "/venv/bin/torchrun"
)
MISSING = "FileNotFoundError: [Errno 2] No such file or directory: 'best.pt'"
HANDLING = "\nDuring handling of the above exception, another exception occurred:\n\n"
SLURM = "slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-01-01T00:00:00{} ***\n"

ONE_OF_EACH = {
    "host_oom": "Memory cgroup out of memory: Killed process 12 (python)",
    "device_oom": "JaxRuntimeError: RESOURCE_EXHAUSTED: Out of memory while trying to allocate 8 bytes.",
    "shared_memory": "RuntimeError: DataLoader worker (pid 3) is killed by signal: Bus error.",
    "disk_full": "OSError: [Errno 28] No space left on device",
    "capacity": "Warning  FailedScheduling  0/12 nodes are available: 12 Insufficient nvidia.com/gpu.",
    "service_unavailable": "ClientError: An error occurred (SlowDown) when calling PutObject",
    "preempted": "Pod was terminated in response to imminent node shutdown.",
    "timeout": "airflow.sdk.exceptions.AirflowTaskTimeout: Timeout, PID: 4",
    "cancelled": "KeyboardInterrupt",
    "hang": "RuntimeError: DataLoader timed out after 60 seconds",
    "communication": "RuntimeError: [gloo/transport/tcp/pair.cc:1] Connection closed by peer [10.0.0.2]:1",
    "hardware": "NVRM: Xid (PCI:0000:01:00): 48, pid=1, An uncorrectable double bit error",
    "numerical": "Exception: Current loss scale already at minimum - cannot decrease scale anymore.",
    "permission": "huggingface_hub.errors.GatedRepoError: 403 Client Error.",
    "missing_input": "google.api_core.exceptions.NotFound: 404 No such object: bucket/train.csv",
    "environment": "ImportError: libcudnn.so.9: cannot open shared object file: No such file or directory",
    "user_code": "RuntimeError: mat1 and mat2 shapes cannot be multiplied (1x2 and 3x4)",
    "unknown": "The replica workerpool0-0 exited with a non-zero status of 1.",
}


@pytest.mark.parametrize("cause", CAUSES)
def test_each_cause_is_named_with_its_line(cause):
    verdict = verdict_on(steps(1, 3) + ONE_OF_EACH[cause])
    assert (verdict.cause, verdict.evidence[0], verdict.step) == (cause, ONE_OF_EACH[cause], 3)
    assert f"### `{cause}`" in (ROOT / "docs/troubleshooting.md").read_text()


def test_the_categories_of_hosted_trainers_are_kept():
    having = {name: [c for c, each in CAUSES.items() if each.category == name] for name in CAUSES_BY_CATEGORY}
    assert having == CAUSES_BY_CATEGORY


CAUSES_BY_CATEGORY = {
    "Resources exhausted": ["host_oom", "device_oom", "shared_memory", "disk_full", "capacity"],
    "Training service unavailable": ["service_unavailable"],
    "Unknown error": ["unknown"],
}
SITUATIONS = {
    "effects come first in the file": (
        WATCHDOG + traceback(OOM, prefix="[rank5]: ") + LAUNCHER,
        1,
        "device_oom",
    ),
    "a bug on one rank": (traceback("Oops: bad batch", prefix="[rank2]: ") + WATCHDOG, 1, "user_code"),
    "only effects": (WATCHDOG + LAUNCHER, 1, "communication"),
    "only the launcher": (LAUNCHER, 1, "unknown"),
    "cleanup fails too": (traceback(OOM) + HANDLING + traceback(MISSING), 1, "device_oom"),
    "a miss is handled": (
        traceback(MISSING) + HANDLING + traceback(ONE_OF_EACH["disk_full"]),
        1,
        "disk_full",
    ),
    "survived, then killed": (traceback(OOM) + steps(1, 3) + "Killed\n", 137, "unknown"),
    "survived, then a bug": (traceback(OOM) + steps(1, 3) + traceback("KeyError: 'x'"), 1, "user_code"),
    "a warning, then a bug": ("WARNING: 503 Service Unavailable\n" + traceback("Oops: x"), 1, "user_code"),
    "an optional import": (
        traceback("ImportError: no apex") + "Falling back to torch\n" + traceback(OOM),
        1,
        "device_oom",
    ),
    "retries that give up": (
        "WARNING: 503 Service Unavailable, retrying\n" * 3 + traceback("Oops: giving up after 3 attempts"),
        1,
        "service_unavailable",
    ),
    "a bar drawn again": ("5/9 [00:01<00:01]\n" + traceback(OOM) + "5/9 [00:02<00:01]\n", 1, "device_oom"),
    "words in a path": (traceback("Oops: bad header in /runs/OOMKilled/ENOSPC.log"), 1, "user_code"),
    "words in a quoted path": (
        traceback(MISSING.replace("best", "/a/CUDA out of memory")),
        1,
        "missing_input",
    ),
    "words in the source": (traceback("Oops: x", code='log("CUDA out of memory")'), 1, "user_code"),
    "words in a command": ('+ grep "No space left on device" out.log\n', 1, "unknown"),
    "the platform explains an effect": (WATCHDOG + "    Reason:  OOMKilled\n", 137, "host_oom"),
    "an error, then the time limit": (traceback(OOM) + SLURM.format(" DUE TO TIME LIMIT"), 143, "device_oom"),
    "Slurm ends the other tasks": (traceback("Oops: x") + SLURM.format(""), 1, "user_code"),
    "scancel": (steps(1, 2) + SLURM.format(""), 143, "cancelled"),
    "a notice, and a few more steps": ("Preemption notice received\n" + steps(1, 5), 143, "preempted"),
    "a notice, and a restart": ("Preemption notice received\nResuming\n" + steps(1, 5), 137, "unknown"),
    "NaN to the end": (steps(1, 2) + "step 3 loss nan\nstep 4 loss nan\n", 1, "numerical"),
    "NaN that passed": ("step 1 loss nan\n" + steps(2, 4), 1, "unknown"),
    "our own earlier verdict": ("mldiag:   evidence: " + OOM + "\n", 1, "unknown"),
    "an earlier try": (traceback(OOM) + "Starting attempt 2 of 2\n" + traceback(MISSING), 1, "missing_input"),
    "a model's own words": ('prompt: "why CUDA out of memory?"\n' + traceback("Oops: x"), 1, "user_code"),
    "a 403 for a quota": ("google.api_core.exceptions.Forbidden: 403 Quota 'GPUS' exceeded.", 1, "capacity"),
    "a device spoils the loss": (ONE_OF_EACH["hardware"] + "\nstep 9 loss nan\nloss is NaN", 1, "hardware"),
    "a bar that closes": (traceback(OOM) + "  3%|  | 30/999 [00:04<02:00]\n", 1, "device_oom"),
    "a guess": ("NodeDiedError: It is gone. This can happen if the node was preempted.", 1, "unknown"),
    "a quoted traceback": ('message: "Failed. ' + traceback(OOM).replace("\n", "\\n") + '"', 1, "device_oom"),
    "a traceback on one line": (traceback(OOM).replace("\n", " "), 1, "device_oom"),
    "exit 137 alone": ("", 137, "unknown"),
    "exit 127 alone": ("", 127, "environment"),
}


@pytest.mark.parametrize(("log", "exit_code", "cause"), SITUATIONS.values(), ids=SITUATIONS)
def test_the_first_cause_wins(log, exit_code, cause):
    assert verdict_on(log, exit_code).cause == cause


def test_the_rank_is_that_of_the_cause_and_not_the_launchers_guess():
    log = (
        steps(7, 8)
        + traceback(OOM, prefix="[rank5]: ")
        + WATCHDOG
        + LAUNCHER
        + "  rank : 0 (local_rank: 0)\n"
    )
    verdict = verdict_on(log)
    assert (verdict.rank, verdict.step, verdict.retry) == (5, 8, False)
    assert verdict.evidence == [f"[rank5]: {OOM}", 'File "/app/train.py", line 7, in run']


def test_a_gpus_figures_become_advice():
    figures = (
        " GPU 0 has a total capacity of 80.00 GiB of which 512.00 MiB is free. Including non-PyTorch memory, "
        "this process has 50.00 GiB memory in use. Of the allocated memory 40.00 GiB is allocated by "
        "PyTorch, and 9.00 GiB is reserved by PyTorch but unallocated."
    )
    advice = verdict_on(OOM + figures).advice
    assert "at least 1.5 GiB more than was free of its 80.0 GiB" in advice
    assert "Other processes held 29.5 GiB" in advice
    assert "9.0 GiB lay reserved but unused" in advice


@pytest.mark.parametrize(
    "log",
    [
        "-----BEGIN RSA PRIVATE KEY-----\nAAAA\nplantedAAAA\n-----END RSA PRIVATE KEY-----\n",
        '{"password": "correct planted horse", "user": "x"}\n',
    ],
)
def test_a_secret_is_masked_before_its_lines_are_taken_apart(log):
    evidence = " ".join(verdict_on(log).evidence)
    assert "***" in evidence and "planted" not in evidence


@pytest.mark.parametrize(
    ("error", "retry"),
    [
        ("ValueError: x", False),
        ("vendor.db.OperationalError: x", True),
        ("TimeoutError", True),
        ("OSError: [Errno 98] Address already in use", True),
    ],
)
def test_an_error_that_may_pass_keeps_its_retry(error, retry):
    assert verdict_on(traceback(error)).retry == retry


def test_a_secret_is_masked_before_its_line_is_cut():
    verdict = verdict_on(traceback(f"Oops: {'x' * 560} hf_{'a' * 40} and password=hunter2hunter2"))
    assert "hf_a" not in json.dumps(verdict.as_json()) and "hunter2" not in json.dumps(verdict.as_json())
