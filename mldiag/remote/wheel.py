"""Builds a wheel of the installed mldiag, with only what a training container needs."""

from __future__ import annotations

import base64
import hashlib
import io
import zipfile
from importlib import metadata
from pathlib import Path

from mldiag import __version__

_STEM = f"mldiag_pipelines-{__version__}"
NAME = f"{_STEM}-py3-none-any.whl"
_PACKAGE = Path(__file__).resolve().parent.parent
_LEFT_OUT = ("cli/", "console/", "export/", "index/", "viewers/")
_WHEEL_FILE = b"Wheel-Version: 1.0\nGenerator: mldiag\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def build() -> bytes:
    """Return the wheel. The same source gives the same bytes, so that workers share one staged copy."""
    files = {
        f"mldiag/{path.relative_to(_PACKAGE)}": path.read_bytes()
        for path in sorted(_PACKAGE.rglob("*"))
        if path.suffix in (".py", ".toml") and not path.relative_to(_PACKAGE).as_posix().startswith(_LEFT_OUT)
    }
    installed = metadata.metadata("mldiag-pipelines")
    keys = ("Name", "Requires-Python", "Provides-Extra", "Requires-Dist")
    lines = [f"{key}: {value}\n" for key in keys for value in installed.get_all(key) or ()]
    info = f"{_STEM}.dist-info"
    files[f"{info}/METADATA"] = f"Metadata-Version: 2.1\nVersion: {__version__}\n{''.join(lines)}".encode()
    files[f"{info}/WHEEL"] = _WHEEL_FILE
    rows = [f"{name},sha256={_digest(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = f"{''.join(rows)}{info}/RECORD,,\n".encode()
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, compresslevel=9)
    return packed.getvalue()


def _digest(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
