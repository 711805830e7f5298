"""Drives mldiag as a user does: through real processes, in a folder of its own."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import mldiag
from mldiag.viewers.ports import free_port

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(sys.executable).parent
MLDIAG = str(BIN / "mldiag")
TRAIN = str(ROOT / "dags/training/train.py")
PRELUDE = "import os, signal, sys, time\nimport mldiag\nfrom mldiag import metrics\n"
_QUICK_IMPORTS = Path(__file__).with_name("quick_imports.py").read_text()
_LOW_PRIORITY = [
    *(sys.executable, "-S", "-c"),
    "import os, sys; os.setpgid(0, 0); os.nice(15); os.execvp(sys.argv[1], sys.argv[1:])",
]


def isolated_environment(folder):
    foreign = ("MLDIAG_", "AIRFLOW", "KFP_", "KUBERNETES_", "RANK", "PYTHONPATH", "PYTHONUNBUFFERED")
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith(foreign)},
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "XDG_CONFIG_HOME": str(folder / "xdg/config"),
        "XDG_DATA_HOME": str(folder / "xdg/data"),
        "XDG_STATE_HOME": str(folder / "xdg/state"),
        "XDG_CACHE_HOME": str(folder / "xdg/cache"),
        "MLDIAG_STORE": str(folder / "store"),
        "JAX_PLATFORMS": "cpu",
        "TF_ENABLE_ONEDNN_OPTS": "0",  # on some processors it is on, and gives operations other names
        "OMP_NUM_THREADS": "1",  # idle threads spin, on the cores that other tests need
        "TEST_QUICK_IMPORTS": _QUICK_IMPORTS,
        "PIP_COMPILE": "0",  # of what a test installs, it imports little
        # No client may look for a cloud's metadata server.
        "NO_GCE_CHECK": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
        "TPU_SKIP_MDS_QUERY": "1",
    }


def wait_for(condition, seconds=60, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.05)
    return result


def two_ranks(script):
    """The command that runs it under torchrun, on loopback."""
    return [
        BIN / "torchrun",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
        script,
    ]


def strict_json(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(text, parse_constant=refuse)


class User:
    def __init__(self, folder):
        self.folder = folder
        self.env = isolated_environment(folder)
        self.store = folder / "store"
        self.spools = folder / "xdg/state/mldiag/spool"
        self._started, self.closed = [], False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.closed = True
        for process in self._started:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def script(self, *parts, name="train.py", prelude=PRELUDE):
        path = self.folder / name
        path.write_text(prelude + "\n".join(map(textwrap.dedent, parts)))
        return [sys.executable, str(path)]

    def start(self, command, env=(), low_priority=False, **options):
        """Starts a command in a process group of its own, which is killed when the test ends.

        ``low_priority`` is for dozens of jobs at once, which would leave no CPU to the test beside theirs.
        """
        defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        options = {**defaults, "text": True, "cwd": self.folder, "start_new_session": True, **options}
        if low_priority:
            # Linux shares the CPUs evenly among sessions, however nice they are, so these stay in ours.
            command, options["start_new_session"] = [*_LOW_PRIORITY, *command], False
        process = subprocess.Popen(list(map(str, command)), env={**self.env, **dict(env)}, **options)
        self._started.append(process)
        return process

    def call(self, command, check=True, timeout=180, **options):
        process = self.start(command, **options)
        stdout, stderr = process.communicate(timeout=timeout)
        assert not check or process.returncode == 0, f"exit {process.returncode}\n{stdout}\n{stderr}"
        return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)

    def mldiag(self, *arguments, **options):
        return self.call([MLDIAG, *arguments], **options)

    def wrapped(self, command, *flags):
        return [MLDIAG, "run", *flags, "--", *command]

    def run(self, command, *flags, **options):
        return self.call(self.wrapped(command, *flags), **options)

    def json(self, *arguments, **options):
        return strict_json(self.mldiag(*arguments, "--json", **options).stdout)

    def runs(self):
        return mldiag.open_store(self.store).runs()

    def latest(self):
        return mldiag.open_store(self.store).run("latest")

    def ended(self):
        """The latest run, once its agent has stored the end."""
        return wait_for(
            lambda: next((r for r in self.runs()[:1] if r.state != "running"), None), what="the end"
        )

    def stored_bytes(self, *folders):
        """Returns all that is on disk, with the chunks' logs unpacked."""
        from mldiag.store.formats.chunk import StoredChunk

        paths = [path for folder in folders or [self.store] for path in folder.rglob("*") if path.is_file()]
        chunks = [StoredChunk(path.read_bytes()) for path in paths if path.suffix == ".chunk"]
        logs = [entry.text.encode() for chunk in chunks for entry in chunk.log()]
        return b"\n".join([*(path.read_bytes() for path in paths), *logs])


def warnings_in(stderr):
    return [line for line in stderr.splitlines() if line.startswith("mldiag: warning")]


def without_ours(stderr):
    return b"".join(line for line in stderr.splitlines(keepends=True) if not line.startswith(b"mldiag: "))
