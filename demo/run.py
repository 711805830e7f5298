"""Runs the demo for ``make demo``: a small DAG, a local KFP pipeline, and two runs of a DAG of five tasks.

Airflow's home, the store, the spool and the viewers' cache are all in ``.demo``, which is emptied first.
"""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import mldiag
from mldiag.model.links import DEFAULT_PORT, pipeline_page, pipeline_run_url, run_links
from mldiag.store.run import Run
from mldiag.viewers.ports import free_port

ROOT = Path(__file__).resolve().parent.parent
FOLDER = Path.cwd() / ".demo"
STORE = FOLDER / "store"
BIN = Path(sys.executable).parent
TASKS = r"starting task_id=\w+|Executing task '[\w-]+'|mldiag: warning.*"
STEPS = rf"step \d+: loss [\d.]+|{TASKS}"
PIPELINE = "mldiag_pipeline_example"


def console_port() -> int:
    """Returns the console's usual port, or a free one if that is taken."""
    with contextlib.suppress(OSError), socket.create_server(("127.0.0.1", DEFAULT_PORT)):
        return DEFAULT_PORT
    return free_port()


def environment(console_url: str) -> dict[str, str]:
    """Returns variables that keep the demo apart from the user's own Airflow, settings and store."""
    (FOLDER / "settings.toml").touch()
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith(("AIRFLOW", "MLDIAG_"))},
        "PATH": f"{BIN}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
        "PYTHONUNBUFFERED": "1",
        "XDG_CACHE_HOME": str(FOLDER / "cache"),
        "XDG_STATE_HOME": str(FOLDER / "state"),
        "AIRFLOW_HOME": str(FOLDER / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(ROOT / "dags"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "MLDIAG_SETTINGS": str(FOLDER / "settings.toml"),
        "MLDIAG_STORE": str(STORE),
        "MLDIAG_SPOOL_DIR": str(FOLDER / "spool"),
        "MLDIAG_CONSOLE_URL": console_url,
    }


def stage(
    title: str, command: list[str | Path], variables: dict[str, str], shown: str = STEPS, exit_code: int = 0
) -> None:
    """Runs one command and shows its progress. Any other exit code than the expected one ends the demo."""
    print(title, flush=True)
    began, log = time.monotonic(), FOLDER / "demo.log"
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with (
        log.open("a") as file,
        subprocess.Popen(command, cwd=FOLDER, env=variables, errors="replace", **pipes) as process,
    ):
        for line in process.stdout or ():
            file.write(line)
            if progress := re.search(shown, line):
                print(f"      {progress[0]}", flush=True)
    if process.returncode != exit_code:
        ending = "\n".join(log.read_text().splitlines()[-30:])
        sys.exit(
            f"{ending}\n\nThat ended with exit code {process.returncode}. All of its output is in {log}."
        )
    print(f"      done in {time.monotonic() - began:.0f} s", flush=True)


def report(run: Run, console_url: str) -> None:
    """Prints a run's results and links."""
    loss, links = run.series("loss").values, run_links(console_url, run.id)
    profiles = [f"{p.state}, steps {p.first_step}-{p.last_step}: {p.path}" for p in run.profiles]
    facts = {
        "run": f"{run.id}, {run.state}",
        "loss": f"{loss[0]:.4f} at first, {loss[-1]:.4f} at step {run.step}",
        "last metrics": ", ".join(f"{name}={value:.4g}" for name, value in run.last_metrics.items()),
        "profile": "; ".join(profiles),
        "Diagnostics": links.diagnostics,
        "TensorBoard": links.tensorboard,
        "Profiles": links.profiles,
    }
    print(f"\n{run.name}" + (f" ({run.task.orchestrator})" if run.task else ""))
    for name, value in facts.items():
        print(f"  {name:<14}{value}")


def report_pipeline(run: Run, console_url: str, variables: dict[str, str]) -> None:
    """Prints what ``mldiag pipeline`` says about a run's pipeline run, and the links to its pages."""
    assert run.task
    print(f"\n$ mldiag pipeline {run.id}", flush=True)
    subprocess.run([BIN / "mldiag", "pipeline", run.id], env=variables, check=True)
    print(f"\n  {'Pipeline run':<14}{pipeline_run_url(console_url, run.task)}")
    print(f"  {'Over time':<14}{console_url}/{pipeline_page(run.task.of_pipeline)}")


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(0o700)  # as private as the default store
    port = console_port()
    console_url = f"http://127.0.0.1:{port}"
    variables = environment(console_url)
    stage("[1/5] Making Airflow's database", [BIN / "airflow", "db", "migrate"], variables)
    stage("[2/5] Running the example DAG", [BIN / "airflow", "dags", "test", "mldiag_example"], variables)
    pipeline = ROOT / "example_pipelines/train_pipeline.py"
    stage("[3/5] Running the example pipeline", [sys.executable, pipeline], variables)
    night: list[str | Path] = [BIN / "airflow", "dags", "test", PIPELINE]
    stage("[4/5] Running a pipeline of five training tasks", night, variables, TASKS)
    title = "[5/5] Running it again, with one task that is slow, one that retries and one that fails"
    stage(title, [*night, "--conf", '{"trouble": true}'], variables, TASKS, exit_code=1)
    runs = mldiag.open_store(STORE).runs()
    for run in reversed(runs):
        if run.task and run.task.pipeline != PIPELINE:
            report(run, console_url)
    report_pipeline(runs[0], console_url, variables)
    serve = [str(BIN / "mldiag"), "serve", "--store", str(STORE), "--port", str(port)]
    if not (sys.stdin.isatty() and sys.stdout.isatty()):
        print(f"\nThe links open while this runs:\n  {shlex.join(serve)}")
        return
    print("\nThe links open for as long as the console runs.", flush=True)
    os.execve(serve[0], serve, variables)


if __name__ == "__main__":
    main()
