"""Tells the requests of the console's own pages from those that another site's page makes a browser send."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import urlsplit

from starlette.datastructures import Headers

_DEFAULT_PORTS = {"http": 80, "https": 443}


class Site(NamedTuple):
    scheme: str
    name: str
    port: int


def site_of(url: str | None) -> Site | None:
    try:
        parts = urlsplit(url or "")
        if parts.hostname and parts.scheme in _DEFAULT_PORTS and "@" not in parts.netloc:
            return Site(parts.scheme, parts.hostname, parts.port or _DEFAULT_PORTS[parts.scheme])
    except ValueError:
        pass
    return None


def asked_site(headers: Headers) -> Site | None:
    return site_of(f"http://{headers.get('host', '')}")


def from_another_site(method: str, headers: Headers, own_urls: Iterable[str | None], framed: bool) -> bool:
    """Following a link is welcome, and with ``framed`` also within a frame."""
    relation = headers.get("sec-fetch-site")
    if relation == "same-origin":  # the browser's word, which also holds where a proxy has changed Host
        return False
    if "origin" in headers:
        origin = site_of(headers["origin"])
        if origin is None:
            return True
        # A proxy may have ended TLS, so the scheme is the origin's to say.
        asked = site_of(f"{origin.scheme}://{headers.get('host', '')}")
        if origin not in (asked, *map(site_of, own_urls)):
            return True
    # Browsers send no Origin for images, scripts and frames.
    welcome = ("document", "iframe") if framed else ("document",)
    followed_link = method == "GET" and headers.get("sec-fetch-dest") in welcome
    return relation in ("cross-site", "same-site") and not followed_link
