"""Masks the names of series, since a script may build one from a URL or from its settings."""

from __future__ import annotations

from collections.abc import Iterable

from mldiag.model.secrets import Masker
from mldiag.store.formats.chunk import Table


def mask_names(tables: Iterable[Table], masker: Masker) -> None:
    for table in tables:
        together = "\n".join(
            table.columns
        )  # one look at all of them is far quicker, and nearly always enough
        if masker.text(together) != together:
            columns = {masker.text(name): column for name, column in table.columns.items()}
            table.columns.clear()
            table.columns.update(columns)
