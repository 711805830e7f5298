"""Model-written logs of failed jobs, with the cause that each should get."""

import json

from tests.support.verdicts import steps, traceback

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
# What terminals, launchers and log collectors do to a line.
DECORATIONS = {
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
