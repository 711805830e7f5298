"""Puts time markers in a log, so that steps which were never printed show that an error was survived."""

from __future__ import annotations

STAMP = "mldiag: time "
PRECISION = 0.02


def stamp(at: float) -> bytes:
    """Return a marker line, which says that the lines after it were written by the time ``at``."""
    return f"{STAMP}{at:.3f}\n".encode()
