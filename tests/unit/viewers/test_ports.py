"""A viewer's port stays its own while it starts."""

import socket

from mldiag.viewers.ports import free_port


def any_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def test_no_other_program_is_given_it_but_its_server_can_listen_there():
    ports = {free_port() for _ in range(200)}
    # Linux draws from about 7,000, so these would otherwise meet some 60 times.
    assert len(ports) == 200 and not ports & {any_port() for _ in range(2500)}
    for port in ports:
        socket.create_server(("127.0.0.1", port)).close()
