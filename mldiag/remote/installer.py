"""Installs mldiag into a private folder and prints the folder, or prints the reason and fails.

Its source travels in the step's command and runs before mldiag exists: standard library only.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

SECONDS = 300
EXTRAS = {"gs": "google", "gcs": "google", "s3": "s3", "s3a": "s3", "minio": "s3"}
LOAD = "import sys; sys.path.insert(0, sys.argv[1]); import mldiag.agent.agent; __import__(sys.argv[2])"


def requirement(source: str, store: str, extra: str = "") -> str:
    """A direct reference, so that no index is asked for this name."""
    url = source if "://" in source else Path(source).absolute().as_uri()
    url = url.replace("git+file:///", "git+file://localhost/")  # older pips insist on a host
    extras = ",".join(sorted({EXTRAS.get(store.partition("://")[0].lower(), ""), extra} - {""}))
    return f"mldiag-pipelines[{extras}] @ {url}" if extras else f"mldiag-pipelines @ {url}"


def joined(source: str, folder: Path) -> str:
    """Join a wheel that was mounted as numbered parts, and return its URL. Other sources stay as they are."""
    if not source.startswith("file://"):
        return source
    url = urlsplit(source)
    path = Path(unquote(url.path))
    parts = sorted(path.parent.glob(f"{path.name}.[0-9][0-9][0-9]"))
    if not parts:
        return source
    (folder / path.name).write_bytes(b"".join(part.read_bytes() for part in parts))
    return f"{(folder / path.name).as_uri()}#{url.fragment}"  # pip checks the digest in the fragment


def install(wanted: str, folder: Path, module: str) -> None:
    variables = {**os.environ, "GIT_TERMINAL_PROMPT": "0", "PIP_REQUIRE_VIRTUALENV": "0"}

    def run(*command: str) -> None:
        subprocess.run(command, cwd=folder, env=variables, capture_output=True, timeout=SECONDS, check=True)

    python = sys.executable
    try:
        run(python, "-m", "pip", "--version")
    except subprocess.CalledProcessError:
        run(python, "-m", "venv", "tools")
        python = str(folder / "tools/bin/python")
    # In a file, pip fills in variables itself, which keeps their values out of its arguments.
    (folder / "wanted.txt").write_text(wanted)
    flags = ["--quiet", "--no-input", "--no-user", "--no-compile", "--disable-pip-version-check"]
    run(python, "-m", "pip", "install", *flags, "--target", "packages", "--requirement", "wanted.txt")
    run(sys.executable, "-c", LOAD, str(folder / "packages"), module)


def reason(error: Exception, source: str) -> str:
    text = str(error)
    if isinstance(error, subprocess.CalledProcessError):
        text = (error.stderr or error.stdout).decode(errors="replace")
    for value in filter(None, map(os.environ.get, re.findall(r"\$\{(\w+)\}", source))):
        for form in (value, quote(value, safe=""), unquote(value)):
            text = text.replace(form, "***")
    return "\n".join([line for line in text.splitlines() if line.strip()][-12:])


def main(options_text: str, artifact_uri: str, inputs_text: str, module: str) -> int:
    options, folder, given = json.loads(options_text), None, {}
    if options.get("from_inputs"):
        given = json.loads(inputs_text).get("inputs", {}).get("parameterValues", {})
    source = given.get("install_from") or options.get("install_from")
    store = given.get("store") or options.get("settings", {}).get("store")
    store = store or os.environ.get("MLDIAG_STORE") or artifact_uri
    if not source:
        print("The image has no mldiag, and install_from is empty. Name a wheel or a git URL there.")
        return 1
    try:
        folder = Path(tempfile.mkdtemp(prefix="mldiag-private-"))
        install(requirement(joined(source, folder), store, options.get("extras", "")), folder, module)
    except Exception as error:
        print(reason(error, source))
        if folder:
            shutil.rmtree(folder, ignore_errors=True)
        return 1
    print(folder / "packages")
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
