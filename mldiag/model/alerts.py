"""Names the health events of a running job, and says which of them may stop it."""

from __future__ import annotations

import re

from mldiag.model.errors import SettingError

HANG, STRAGGLER, SLOWDOWN, NON_FINITE = "hang", "straggler", "slowdown", "non_finite_loss"
MEMORY, DISK = "memory_running_out", "disk_running_out"
ALERTS = (HANG, STRAGGLER, SLOWDOWN, NON_FINITE, MEMORY, DISK)
RESUMED, FINITE, STOPPED = "resumed", "finite_loss", "stopped"

_STOPS = {HANG: HANG, NON_FINITE: NON_FINITE, "nan": NON_FINITE, "non_finite": NON_FINITE}
_NEVER = ("off", "never", "none", "false")


def parse_stop_on(value: object) -> str:
    """Return the ``stop_on`` setting in its canonical spelling, given a list or text."""
    names = re.findall(r"[\w-]+", str(value).lower().replace("-", "_"))
    if wrong := [name for name in names if name not in (*_STOPS, *_NEVER)]:
        raise SettingError(f"A job cannot be stopped on {wrong[0][:50]!r}. Write hang, {NON_FINITE} or off.")
    return ",".join(sorted({_STOPS[name] for name in names if name in _STOPS})) or "off"
