"""The few file operations that the store needs, on any fsspec file system."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from mldiag.model.errors import SettingError, StoreError
from mldiag.model.states import describe_error

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "google", "gcs": "google"}


def check_driver(location: str) -> None:
    """Raises SettingError unless this interpreter could reach the location. Makes no request."""
    if "://" not in location:
        return
    import fsspec

    scheme = location.partition("://")[0]
    try:
        fsspec.get_filesystem_class(scheme)
    except ValueError:
        raise SettingError(f"fsspec has no driver for {scheme}://. Use a folder, s3:// or gs://.") from None
    except ImportError as error:
        fix = f"Install mldiag with its '{_EXTRAS[scheme]}' extra." if scheme in _EXTRAS else str(error)
        raise SettingError(f"The driver for {scheme}:// is not installed. {fix}") from None


class Files:
    """Paths are relative to the store. A missing file is FileNotFoundError; any other fault, StoreError."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.is_local = "://" not in location

    @functools.cached_property
    def _driver(self) -> tuple[Any, str]:
        import fsspec  # slow, and the job should not wait for it

        if self.is_local:
            return fsspec.filesystem("file"), self.location.rstrip("/")
        # A cached listing would hide what other hosts have written since.
        system, root = fsspec.core.url_to_fs(self.location, use_listings_cache=False)
        return system, root.rstrip("/")

    def address(self, path: str) -> str:
        """The path as other programs take it."""
        return f"{self.location.rstrip('/')}/{path}"

    def read(self, path: str) -> bytes:
        with self._access("read", path) as (system, full):
            return bytes(system.cat_file(full))

    def download(self, path: str, target: Path) -> None:
        with self._access("read", path) as (system, full):
            replace_file(target, lambda draft: system.get_file(full, str(draft)))

    def names(self, folder: str) -> list[str]:
        """What a folder holds, sorted; nothing if it is missing."""
        try:
            with self._access("list", folder) as (system, full):
                # The local driver stats each entry, and fails when one is renamed meanwhile.
                paths = os.listdir(full) if self.is_local else system.ls(full, detail=False)
        except FileNotFoundError:
            return []
        names = (path.rstrip("/").rpartition("/")[2] for path in paths if path.rstrip("/") != full)
        return sorted(name for name in names if not name.startswith("."))

    def write(self, path: str, data: bytes) -> None:
        """Readers see the whole file or none of it."""
        with self._access("write", path) as (system, full):
            if self.is_local:
                write_bytes(Path(full), data)
            else:
                system.pipe_file(full, data)

    def upload(self, source: Path, path: str) -> None:
        with self._access("write", path) as (system, full):
            if self.is_local:
                replace_file(Path(full), lambda draft: shutil.copyfile(source, draft))
            else:
                system.put_file(str(source), full)

    @contextlib.contextmanager
    def _access(self, verb: str, path: str) -> Iterator[tuple[Any, str]]:
        try:
            system, root = self._driver
            yield system, f"{root}/{path}"
        except Exception as error:  # each driver has its own kinds
            if isinstance(error, FileNotFoundError) and verb != "write":
                raise
            raise StoreError(f"Cannot {verb} the store {self.location}: {describe_error(error)}") from error


def write_bytes(target: Path, data: bytes) -> None:
    replace_file(target, lambda draft: draft.write_bytes(data))


def replace_file(target: Path, write: Callable[[Path], object]) -> None:
    """Writes under a hidden name, which viewers ignore, and then renames."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{os.urandom(6).hex()}.draft")
    try:
        write(draft)
        draft.replace(target)
    except BaseException:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise
