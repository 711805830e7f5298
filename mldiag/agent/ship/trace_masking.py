"""Masks known secrets in a capture's traces, where a script's annotations and metadata may have put them."""

from __future__ import annotations

import gzip
import json
import mmap
import re
import shutil
import tempfile
from pathlib import Path

from mldiag.model.secrets import Masker

_BLOCK = 1 << 22
_JSON_EVENTS = b'"traceEvents"'
_LONGEST_METADATA = 1 << 20
_METADATA_ENTRY = re.compile(rb'"((?:[^"\\]|\\.){1,200})":\s*"((?:[^"\\]|\\.)*)"')


def mask_traces(folder: Path, masker: Masker) -> None:
    """Overwrites each secret with as many stars, which keeps both JSON and protocol buffers valid."""
    masker.refresh()
    for path in [*folder.rglob("*.xplane.pb"), *folder.rglob("*.trace.json")]:
        _overwrite(path, masker)
    for path in list(folder.rglob("*.trace.json.gz")):
        if _holds_any(path, masker.binary_values):
            _rewrite_compressed(path, masker)


def _overwrite(path: Path, masker: Masker) -> None:
    if not path.stat().st_size:
        return
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as trace:
        for secret in masker.binary_values:
            at = 0
            while (at := trace.find(secret, at)) >= 0:
                trace[at : at + len(secret)] = b"*" * len(secret)
        # PyTorch writes what ``add_metadata`` was given before the events.
        metadata = trace[: max(0, trace.find(_JSON_EVENTS, 0, _LONGEST_METADATA))]
        for entry in _METADATA_ENTRY.finditer(metadata):
            if _is_secret(entry[0], masker):
                trace[entry.start(2) : entry.end(2)] = b"*" * len(entry[2])


def _is_secret(entry: bytes, masker: Masker) -> bool:
    try:
        data = json.loads(b"{%s}" % entry)
    except ValueError:
        return False
    return bool(masker.data(data) != data)


def _holds_any(path: Path, secrets: list[bytes]) -> bool:
    if not secrets:
        return False
    overlap, text = max(map(len, secrets)), b""
    try:
        with gzip.open(path) as file:
            while block := file.read(_BLOCK):
                text = text[-overlap:] + block
                if any(secret in text for secret in secrets):
                    return True
    except (EOFError, gzip.BadGzipFile):  # a damaged trace must not hold back the run
        pass
    return False


def _rewrite_compressed(path: Path, masker: Masker) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        plain, masked = Path(folder, "plain"), Path(folder, "masked")
        with gzip.open(path) as packed, plain.open("wb") as file:
            shutil.copyfileobj(packed, file, _BLOCK)
        _overwrite(plain, masker)
        with plain.open("rb") as source, gzip.open(masked, "wb", 1) as repacked:
            shutil.copyfileobj(source, repacked, _BLOCK)
        masked.replace(path)
