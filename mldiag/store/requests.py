"""Stores capture requests, which is how they reach a running job.

A client writes its request, and then rewrites a change marker (the file ``bell``). Agents poll only the
marker, and list the folder when it changes. That order means that concurrent requests are all noticed.
"""

from __future__ import annotations

import os
from collections.abc import Container

from mldiag.model.requests import Request
from mldiag.store.backends.files import Files
from mldiag.store.formats.layout import RunLayout
from mldiag.store.formats.records import decode_if_valid, encode


class Requests:
    """The capture requests of one attempt."""

    def __init__(self, files: Files, layout: RunLayout, attempt: str) -> None:
        self._files, self._folder = files, layout.requests(attempt)
        self._marker = f"{self._folder}/bell"

    def add(self, request: Request) -> None:
        self._files.write(f"{self._folder}/{request.file_name}", encode(request))
        self._files.write(self._marker, os.urandom(8).hex().encode())

    def change_marker(self) -> bytes | None:
        """Returns the change marker, which differs after each new request."""
        return self._files.read_if_exists(self._marker)

    def names(self, besides: Container[str] = ()) -> list[str]:
        return [n for n in self._files.names(self._folder) if n.endswith(".json") and n not in besides]

    def read(self, name: str) -> Request | None:
        """Returns the request in a file, or None if the file is damaged or gone."""
        request = decode_if_valid(Request, self._files.read_if_exists(f"{self._folder}/{name}"))
        return request if request and request.file_name == name else None
