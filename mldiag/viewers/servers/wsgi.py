"""The HTTP server of both viewers. It refuses every request that lacks the instance's secret."""

from __future__ import annotations

import hmac
import logging
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from werkzeug.serving import BaseWSGIServer, make_server

from mldiag.viewers.servers import SECRET_FILE, SECRET_HEADER

Application = Callable[[dict[str, Any], Any], Iterable[bytes]]

_SECRET_KEY = "HTTP_" + SECRET_HEADER.upper().replace("-", "_")
_REFUSAL = b"Refused: open this viewer through the mldiag console.\n"


def private_server(application: Application, port: int) -> BaseWSGIServer:
    """Listens on 127.0.0.1. The caller runs its ``serve_forever``."""
    secret = Path(SECRET_FILE).read_bytes()

    def check_secret(environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        if hmac.compare_digest(environ.pop(_SECRET_KEY, "").encode(), secret):
            return application(environ, start_response)
        start_response("403 Forbidden", [("Content-Type", "text/plain")])
        return [_REFUSAL]

    logging.getLogger("werkzeug").setLevel(logging.WARNING)  # or it logs each request
    return make_server("127.0.0.1", port, check_secret, threaded=True)
