"""Refuses requests that are too large or too frequent, before any work is done for them."""

from __future__ import annotations

import math
import time
from urllib.parse import parse_qsl

from cachetools import TTLCache
from fastapi import Request
from starlette.types import Message, Receive, Scope

from mldiag.console.rendering import Notice

MAX_URL_LENGTH = 32_000
MAX_BODY_BYTES = 1_000_000
REQUESTS_PER_SECOND, REQUEST_BURST = 200, 2000
_MAX_FORM_BYTES = 2_000_000


def check_url_length(scope: Scope) -> None:
    if len(scope["path"]) + len(scope["query_string"]) > MAX_URL_LENGTH:
        text = f"An address has up to {MAX_URL_LENGTH:,} characters. Ask for less at a time."
        raise Notice("The address is too long", text, status=414)


async def buffer_body(receive: Receive) -> Receive:
    """Reads the body within its size limit and replays it later. A body need not declare its size."""
    messages: list[Message] = []
    size = 0
    while not messages or messages[-1].get("more_body"):
        messages.append(await receive())
        size += len(messages[-1].get("body", b"")) or 1
        if size > MAX_BODY_BYTES:
            raise Notice(
                "The request is too large", f"A body has up to {MAX_BODY_BYTES:,} bytes.", status=413
            )
    messages.reverse()

    async def again() -> Message:
        return messages.pop() if messages else await receive()

    return again


class RateLimiter:
    """Keeps a token bucket for each user. Use it on the event loop only."""

    def __init__(self) -> None:
        # When each bucket is full again. A full one needs no entry.
        self._full_at: TTLCache[str, float] = TTLCache(math.inf, REQUEST_BURST / REQUESTS_PER_SECOND)

    def take(self, principal: str) -> None:
        now = time.monotonic()
        full_at = max(now, self._full_at.get(principal, now)) + 1 / REQUESTS_PER_SECOND
        if full_at - now > REQUEST_BURST / REQUESTS_PER_SECOND:
            text = f"A user may make {REQUESTS_PER_SECOND} requests a second. Wait a moment."
            raise Notice("Too many requests", text, status=429, refresh=1)
        self._full_at[principal] = full_at


async def read_form(request: Request) -> dict[str, str]:
    """Parses a form within a size limit, because it is read before the user is authenticated."""
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > _MAX_FORM_BYTES:
            raise Notice(
                "The request is too large", "The form is larger than any that the console uses.", status=413
            )
    try:
        return dict(parse_qsl(body.decode(errors="replace"), max_num_fields=10))
    except ValueError:
        raise Notice("The request is wrong", "The form has too many fields.", status=400) from None
