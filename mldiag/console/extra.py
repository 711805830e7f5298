"""Checks whether the console's dependencies are installed, without importing them."""

from __future__ import annotations

import importlib.util

_MODULES = (
    *("cachetools", "fastapi", "httpx", "itsdangerous", "jinja2", "numpy", "pyarrow", "sqlalchemy"),
    *("uvicorn", "tensorboard", "xprof"),
)


def missing_extra() -> str | None:
    """Returns a message that says what is missing and how to install it, or None."""
    if missing := [name for name in _MODULES if importlib.util.find_spec(name) is None]:
        return (
            f"The console needs the 'console' extra ({', '.join(missing)} not found). Install it with "
            "`pip install '.[console]'` in mldiag's checkout, or `pip install 'PATH/TO/WHEEL.whl[console]'`."
        )
    return None
