"""The token of a console that has no login set, for an owner who comes through another account's proxy."""

from __future__ import annotations

import contextlib
import os
import secrets
from pathlib import Path

from mldiag.model.folders import make_private_folder
from mldiag.settings import user_folder

_BYTES = 24


def token_file() -> Path:
    return user_folder("XDG_STATE_HOME", ".local/state") / "console" / "token"


def own_token() -> str | None:
    """Made at the first call and kept, so that a sign-in outlasts a restart. None if it cannot be kept."""
    path = token_file()
    try:
        make_private_folder(path.parent)
        if path.parent.stat().st_uid != os.geteuid():
            return None
        with contextlib.suppress(FileNotFoundError):
            if len(token := path.read_text(errors="replace").strip()) >= 2 * _BYTES:
                return token
        token = secrets.token_hex(_BYTES)
        path.touch(0o600)
        path.write_text(f"{token}\n")
    except OSError:
        return None
    return token
