"""Finds out whether a loopback connection comes from the user who runs this server."""

from __future__ import annotations

import contextlib
import ipaddress
import os
import socket
import struct
import sys
from pathlib import Path

import psutil
from starlette.concurrency import run_in_threadpool
from starlette.types import Scope

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Endpoint = tuple[Address, int]

# From linux/netlink.h, linux/sock_diag.h and linux/inet_diag.h.
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST = 4, 20, 1
_ALL_STATES, _NO_COOKIE = 0xFFFFFFFF, b"\xff" * 8
_HEADER = struct.Struct("=IHHII")  # nlmsghdr: length, type, flags, sequence, port
_REQUEST = struct.Struct("=BBxxI36sI8s")  # inet_diag_req_v2: family, protocol, states, ends, device, cookie
_ANSWER = struct.Struct("=4x4s56xII")  # inet_diag_msg: ports, uid, inode


class OwnerCheck:
    """Recognises connections from the user who runs this server.

    Root counts too: it can read that user's files anyway, and it makes the connections of ``kubectl
    port-forward`` and of WSL's localhost.
    """

    def __init__(self) -> None:
        self._uid = os.geteuid()
        self._allowed_uids = {self._uid, 0} - _uid_of_unmapped_users()
        self._last_pid = 0

    async def is_owner(self, scope: Scope) -> bool:
        """Returns whether the request is the owner's, and False if that cannot be determined."""
        try:
            client, server = (_endpoint(*scope[end]) for end in ("client", "server"))
        except (KeyError, TypeError, ValueError):
            return False
        if not server[0].is_loopback:
            return False
        if (uid := _uid_from_kernel(client, server)) is not None:
            return uid in self._allowed_uids
        return await run_in_threadpool(self._has_socket, client, server)

    def _has_socket(self, client: Endpoint, server: Endpoint) -> bool:
        """Searches the owner's processes for the socket, on systems without sock_diag, such as macOS."""
        for pid in sorted(psutil.pids(), key=lambda pid: pid != self._last_pid):
            with contextlib.suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                if process.uids().effective not in self._allowed_uids:
                    continue
                for each in (getattr(process, "net_connections", None) or process.connections)("tcp"):
                    if each.raddr and (_endpoint(*each.laddr), _endpoint(*each.raddr)) == (client, server):
                        self._last_pid = pid
                        return True
        return False


def _endpoint(host: str, port: int) -> Endpoint:
    address = ipaddress.ip_address(host)
    return getattr(address, "ipv4_mapped", None) or address, port


def _uid_from_kernel(client: Endpoint, server: Endpoint) -> int | None:
    """Asks Linux who made the client's socket; -1 if it has been closed. None if Linux does not say."""
    if sys.platform != "linux":
        return None
    ports = struct.pack("!HH", client[1], server[1])
    ends = ports + client[0].packed.ljust(16, b"\0") + server[0].packed.ljust(16, b"\0")
    family = socket.AF_INET if client[0].version == 4 else socket.AF_INET6
    request = _REQUEST.pack(family, socket.IPPROTO_TCP, _ALL_STATES, ends, 0, _NO_COOKIE)
    header = _HEADER.pack(_HEADER.size + _REQUEST.size, _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST, 0, 0)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.sendto(header + request, (0, 0))
            answer = kernel.recv(8192, socket.MSG_DONTWAIT)  # the kernel answers within the send
        if _HEADER.unpack_from(answer)[1] != _SOCK_DIAG_BY_FAMILY:
            return None
        found_ports, uid, inode = _ANSWER.unpack_from(answer, _HEADER.size)
    except (OSError, struct.error):
        return None
    # A closed socket has no inode and is reported as root's. For one that is gone, the answer may be about
    # a listener on its port.
    return int(uid) if inode and found_ports == ports else -1


def _uid_of_unmapped_users() -> set[int]:
    """Inside a user namespace, Linux reports all users from outside under one uid, usually nobody's."""
    with contextlib.suppress(OSError, ValueError):
        if Path("/proc/self/uid_map").read_text().split() != ["0", "0", "4294967295"]:
            return {int(Path("/proc/sys/kernel/overflowuid").read_text())}
    return set()
