"""Whether the console can run in this environment. Asking imports none of it."""

from __future__ import annotations

import importlib.util

_MODULES = (
    *("fastapi", "httpx", "itsdangerous", "jinja2", "numpy", "pyarrow", "sqlalchemy", "uvicorn"),
    *("tensorboard", "xprof"),
)


def missing_extra() -> str | None:
    """What is missing, and what to do about it."""
    if missing := [name for name in _MODULES if importlib.util.find_spec(name) is None]:
        return (
            f"The console needs the 'console' extra ({', '.join(missing)} not found). Install it with "
            "`pip install '.[console]'` in mldiag's checkout, or `pip install 'PATH/TO/WHEEL.whl[console]'`."
        )
    return None
