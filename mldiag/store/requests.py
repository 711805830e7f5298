"""Stores capture requests, which is how they reach a running job.

A client writes its request, and then rewrites a change marker (the file ``bell``). Agents poll only the
marker, and list the folder when it changes. That order means that concurrent requests are all noticed.
"""

from __future__ import annotations

import os
from collections.abc import Container

from mldiag.model.errors import StoreError
from mldiag.model.requests import Request
from mldiag.store.backends.files import Files
from mldiag.store.formats.layout import RunLayout
from mldiag.store.formats.records import decode, encode


class Requests:
    """The capture requests of one attempt."""

    def __init__(self, files: Files, layout: RunLayout, attempt: str) -> None:
        self._files, self._folder = files, layout.requests(attempt)

    def add(self, request: Request) -> None:
        self._files.write(f"{self._folder}/{request.file_name}", encode(request))
        self._files.write(f"{self._folder}/bell", os.urandom(8).hex().encode())

    def bell(self) -> bytes | None:
        """Returns the change marker, which differs after each new request."""
        try:
            return self._files.read(f"{self._folder}/bell")
        except FileNotFoundError:
            return None

    def names(self, besides: Container[str] = ()) -> list[str]:
        return [n for n in self._files.names(self._folder) if n.endswith(".json") and n not in besides]

    def read(self, name: str) -> Request | None:
        """Returns the request in a file, or None if the file is damaged or gone."""
        try:
            data = self._files.read(f"{self._folder}/{name}")
        except FileNotFoundError:
            return None
        try:
            request = decode(Request, data)
        except StoreError:
            return None
        return request if request.file_name == name else None
