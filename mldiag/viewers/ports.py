"""Picks a port for a server that must be given one, and binds it only seconds later."""

from __future__ import annotations

import socket


def free_port() -> int:
    """Returns a free port that Linux will not assign to another program for a minute.

    The side that closes a connection first keeps its port in TIME_WAIT. A server that names the port and
    sets SO_REUSEADDR, as TensorBoard and XProf do, may still listen there.
    """
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = server.getsockname()
        with socket.create_connection(address):
            server.accept()[0].close()
        return int(address[1])
