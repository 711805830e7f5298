"""What a request gets in place of the page that it asked for."""

from __future__ import annotations

from urllib.parse import parse_qsl, quote

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

from mldiag.console.rendering import Notice, path_of

_LARGEST_FORM = 2_000_000


class Detour(Exception):
    """Raised by an admission that has an answer of its own, such as the way to a login."""

    def __init__(self, response: Response) -> None:
        self.response = response


def redirect(address: str, status: int = 302) -> Response:
    return RedirectResponse(address, status, {"Cache-Control": "no-store"})


def wants_a_page(request: Request) -> bool:
    """Whether a person will see the answer. Over plain HTTP, browsers send no Sec-Fetch-Dest to tell by."""
    return (
        request.method == "GET"
        and "text/html" in request.headers.get("accept", "")
        and not path_of(request).startswith("/api/")
    )


def address_of(request: Request) -> str:
    """With its query, relative to the console's root."""
    query = quote(request.scope["query_string"], safe="%&=+,:/")
    return quote(path_of(request)[1:], errors="replace") + (f"?{query}" if query else "")


async def form_of(request: Request) -> dict[str, str]:
    """Bounded, because it is read before anyone has been admitted."""
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > _LARGEST_FORM:
            raise Notice("The request is too large", "This form holds far less.", status=413)
    try:
        return dict(parse_qsl(body.decode(errors="replace"), max_num_fields=10))
    except ValueError:
        raise Notice("The request is wrong", "This form has far fewer fields.", status=400) from None
