"""Finds the user's home folder, also where there is none, and keeps folders private."""

from __future__ import annotations

import contextlib
import os
import stat

from mldiag.model.errors import SettingError


def home_folder() -> str | None:
    """Return the home folder, or None if neither HOME nor the password database gives one."""
    home = os.path.expanduser("~")
    return home if os.path.isabs(home) else None


def expand_home(path: str) -> str:
    """Replaces a leading ``~``, which must never become a folder's name. Raises SettingError."""
    first, slash, rest = path.partition("/")
    if first == "~":
        return (home_folder() or temporary_home()).rstrip("/") + (slash + rest or "/")
    expanded = os.path.expanduser(path)
    if expanded.startswith("~"):
        raise SettingError(f"{path} is in the home of {first[1:]}, who is no user here. Give a full path.")
    return expanded


def temporary_home() -> str:
    """A private folder in the temporary directory, for a user who has no home to write to.

    Each call of this user finds the same one. A folder that someone else made under its name is passed over,
    since they could read the runs in it, and plant settings or code.
    """
    import tempfile  # slow, and most jobs have a home

    name = f"mldiag-home-{os.getuid()}"
    try:
        parent = tempfile.gettempdir()
        usual = os.path.join(parent, name)
        with contextlib.suppress(FileExistsError):
            os.mkdir(usual, 0o700)
        if _is_own_folder(usual):
            return usual
        others = (os.path.join(parent, each) for each in os.listdir(parent) if each.startswith(f"{name}-"))
        return min(filter(_is_own_folder, others), default=None) or tempfile.mkdtemp(prefix=f"{name}-")
    except OSError:
        return os.path.join(os.devnull, name)  # nothing can be written, so each use fails and says so


def is_in_temporary_home(path: str) -> bool:
    return f"/mldiag-home-{os.getuid()}" in path


def can_be_made(folder: str) -> bool:
    """Whether the folder exists, or this user may create it."""
    nearest = folder
    while not os.path.exists(nearest):
        nearest = os.path.dirname(nearest)
    return nearest == folder or (os.path.isdir(nearest) and os.access(nearest, os.W_OK | os.X_OK))


def make_private_folder(folder: str | os.PathLike[str]) -> None:
    """Creates the folder for this user alone, or closes an existing one to others. Raises OSError."""
    os.makedirs(folder, 0o700, exist_ok=True)
    close_to_others(folder)


def close_to_others(folder: str | os.PathLike[str]) -> None:
    """Remove the group's and others' permissions, if the folder exists and belongs to this user."""
    with contextlib.suppress(OSError):  # some file systems have no modes
        found = os.stat(folder)
        if found.st_mode & 0o077 and found.st_uid == os.geteuid():
            os.chmod(folder, stat.S_IMODE(found.st_mode) & ~0o077)


def _is_own_folder(path: str) -> bool:
    try:
        found = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid()
