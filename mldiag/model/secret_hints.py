"""Tells, without importing the masker, which environment variables cannot hold a secret.

Every interpreter of a job looks through its environment as it starts. These tests are far cruder than the
masker's, and have to pass all that it would learn.
"""

from __future__ import annotations

# The last words of variables whose values are names that a job prints.
_PUBLIC_VARIABLES = frozenset(
    (
        "user",
        "username",
        "logname",
        "db",
        "database",
        "host",
        "hostname",
        "home",
        "project",
        "bucket",
        "namespace",
    )
)
_IN_VALUES = ("pass", "pwd", "secret", "token", "key", "sig", "auth")
_IN_NAMES = (*_IN_VALUES, "pw", "cred", "cookie", "pat", "jwt", "bearer", "sessionid", "conn", "webhook")


def may_hold_secret(name: str, value: str) -> bool:
    if name not in ("PWD", "PATH"):
        name = name.lower()
        for hint in _IN_NAMES:
            if hint in name:
                return True
    if "=" in value or ":" in value:
        value = value.casefold()
        return (":/" in value and "@" in value) or any(hint in value for hint in _IN_VALUES)
    return False


def names_something_public(name: str) -> bool:
    return name.rpartition("_")[2].lower() in _PUBLIC_VARIABLES
