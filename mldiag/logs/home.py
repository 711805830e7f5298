"""Where a run's definitions are, for a command that was given only the run's own store."""

from __future__ import annotations

import contextlib

from mldiag.model.errors import StoreError
from mldiag.settings import load_settings
from mldiag.store.backends.files import Files
from mldiag.store.run import Run


def home_store_of(run: Run) -> str:
    """The configured store if that points to the run, as the console sees it. Otherwise the run's own."""
    configured = load_settings().store
    with contextlib.suppress(StoreError):  # --store must work where the configured one does not
        if configured != run.store and Files(configured).names(run.source.layout.locations):
            return configured
    return run.store
