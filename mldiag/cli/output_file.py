"""Writes a command's result to the file that ``-o`` names."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from pathlib import Path

from mldiag.model.errors import MLDiagError
from mldiag.store.backends.files import replace_file


def write_file(parts: Iterable[bytes], target: Path | None) -> None:
    """Writes to ``target``, or to standard output if it is None. A failure leaves an old file intact."""

    def write_to(path: Path) -> None:
        with path.open("wb") as file:
            file.writelines(parts)

    if target is None:
        sys.stdout.buffer.writelines(parts)
        return
    try:
        if target.exists() and not target.is_file():  # A pipe or a device cannot be replaced.
            write_to(target)
        else:
            replace_file(target.resolve(), write_to)
    except OSError as error:
        raise MLDiagError(f"Cannot write {target}: {error.strerror}. Choose another file with -o.") from None
