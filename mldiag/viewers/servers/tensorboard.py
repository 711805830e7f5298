"""Serves TensorBoard without its data server, a separate program whose port cannot be given a login."""

from __future__ import annotations

import sys
from typing import Any

from tensorboard import main_lib, program
from tensorboard.backend.event_processing import plugin_event_accumulator

from mldiag.viewers.servers.accumulator import FastAccumulator
from mldiag.viewers.servers.wsgi import Application, private_server


class _Server(program.TensorBoardServer):  # type: ignore[misc]
    """Adapts the server that requires the secret to TensorBoard's interface."""

    def __init__(self, wsgi_app: Application, flags: Any) -> None:
        self._server = private_server(wsgi_app, flags.port)

    def serve_forever(self) -> None:
        self._server.serve_forever()

    def get_url(self) -> str:
        return f"http://127.0.0.1:{self._server.port}/"


def main() -> None:
    main_lib.global_init()
    plugin_event_accumulator.EventAccumulator = FastAccumulator  # TensorBoard takes no argument for it
    tensorboard = program.TensorBoard(server_class=_Server)
    tensorboard.configure(
        ["", *sys.argv[1:]],
        load_fast="false",
        purge_orphaned_data=False,  # the accumulator drops replaced steps by the data server's rule
        samples_per_plugin={"text": 100},  # as many as the data server keeps
    )
    sys.exit(tensorboard.main())
