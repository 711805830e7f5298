"""The relay: copies the job's output to where it was going, and gives the agent a copy.

It is a process of its own, run as a script without site packages, so that output flows whatever becomes
of the agent, and for as long as a background child writes. It starts with signals blocked and never
handles them. That makes it the witness: a signal that is pending here was sent to the whole group.
"""

from __future__ import annotations

import collections
import contextlib
import fcntl
import json
import os
import select
import signal
import socket
import struct
import sys
import termios
import threading

FRAME = struct.Struct("<BI")  # a stream's index or one of the marks below, then a size
DROPPED, FLUSHED = 254, 255
FLUSH_REQUEST = 0  # any other request is a signal's number
_READ_SIZE = 1 << 16
_MAX_BACKLOG = 512  # reads; a slow agent loses log lines, and the job loses no time
_MOST_IN_A_PIPE = 1 << 20


class Copy:
    """Sends frames to the agent without ever making the sender wait."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._frames: collections.deque[tuple[int, bytes]] = collections.deque()
        self._changed = threading.Condition()
        self._bytes = self._dropped = 0
        self.thread = threading.Thread(target=self._send, daemon=True)
        self.thread.start()

    def put(self, index: int, data: bytes = b"") -> None:
        with self._changed:
            self._frames.append((index, data))
            self._bytes += len(data)
            while self._bytes > _MAX_BACKLOG * _READ_SIZE:
                size = len(self._frames.popleft()[1])
                self._bytes, self._dropped = self._bytes - size, self._dropped + size
            self._changed.notify()

    def _send(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                with self._changed:
                    self._changed.wait_for(lambda: self._frames)
                    frames, dropped = self._frames, self._dropped
                    self._frames, self._bytes, self._dropped = collections.deque(), 0, 0
                if dropped:
                    frames.appendleft((DROPPED, str(dropped).encode()))
                _write_all(self._descriptor, b"".join(FRAME.pack(i, len(data)) + data for i, data in frames))
                if any(index == FLUSHED for index, _ in frames):
                    return


class Stream:
    def __init__(self, index: int, source: int, destination: int | None, copy: Copy) -> None:
        self._index, self._source, self._destination, self._copy = index, source, destination, copy
        self._wake, self._waker = os.pipe()
        self._flushed = threading.Event()
        self._copying = True
        self.mid_line = False
        self._modes = (
            termios.tcgetattr(source) if destination is not None and os.isatty(destination) else None
        )
        self.thread = threading.Thread(target=self._run)
        self.thread.start()

    def flush(self) -> None:
        os.write(self._waker, b"f")
        self._flushed.wait()

    def _run(self) -> None:
        os.set_blocking(self._source, False)
        poll = select.poll()
        poll.register(self._source, select.POLLIN)
        poll.register(self._wake, select.POLLIN)
        with contextlib.suppress(EOFError):
            while True:
                if any(ready == self._wake for ready, _ in poll.poll(200 if self._modes else None)):
                    self._drain()
                    poll.unregister(self._wake)
                self._follow_terminal()
                self._move()
        # If the reader has gone, the job now gets the broken pipe that it would have got without us.
        os.close(self._source)
        if self._destination is not None:
            os.close(self._destination)
        self._flushed.set()

    def _follow_terminal(self) -> None:
        """The size goes inwards. Modes go outwards: curses sets them on its output, and means its input."""
        if self._modes and self._destination is not None:
            copy_window_size(self._destination, self._source)
            with contextlib.suppress(termios.error):
                if (modes := termios.tcgetattr(self._source)) != self._modes:
                    self._modes = modes
                    outer = [modes[0], modes[1] | termios.OPOST, *modes[2:]]
                    termios.tcsetattr(self._destination, termios.TCSANOW, outer)

    def _drain(self) -> None:
        self._follow_terminal()
        left = _MOST_IN_A_PIPE  # a background child may never stop writing
        while left > 0 and (moved := self._move()):
            left -= moved
        self._copying = False
        self._flushed.set()

    def _move(self) -> int:
        try:
            data = os.read(self._source, _READ_SIZE)
        except BlockingIOError:
            return 0
        except OSError:  # how a terminal says that its last writer has left
            data = b""
        if not data:
            raise EOFError
        self.mid_line = not data.endswith(b"\n")
        if self._copying:
            self._copy.put(self._index, data)
        try:
            if self._destination is not None:
                _write_all(self._destination, data)
        except ConnectionError:
            raise EOFError from None
        except OSError:
            pass  # a full disk or a closed terminal: the log is still kept
        return len(data)


def copy_window_size(terminal: int, other: int) -> None:
    with contextlib.suppress(OSError):
        fcntl.ioctl(other, termios.TIOCSWINSZ, fcntl.ioctl(terminal, termios.TIOCGWINSZ, bytes(8)))


def _write_all(descriptor: int, data: bytes) -> None:
    left = memoryview(data)
    while left:
        try:
            left = left[os.write(descriptor, left) :]
        except BlockingIOError:
            poll = select.poll()
            poll.register(descriptor, select.POLLOUT)
            poll.poll()


def _answer(control: socket.socket, streams: list[Stream], copy: Copy) -> None:
    with contextlib.suppress(OSError):
        while request := control.recv(1):
            if request[0] == FLUSH_REQUEST:
                for stream in streams:
                    stream.flush()
                copy.put(FLUSHED)
                control.send(bytes([sum(stream.mid_line << at for at, stream in enumerate(streams))]))
            else:
                pending = request[0] in signal.sigpending()
                if pending:
                    signal.sigwait([request[0]])
                control.send(bytes([pending]))


def main() -> None:
    plan = json.loads(sys.argv[1])
    if plan["detach"] and os.fork():
        os._exit(0)
    copy, control = Copy(plan["copy"]), socket.socket(fileno=plan["control"])
    streams = [Stream(index, ends[0], ends[1], copy) for index, ends in enumerate(plan["streams"])]
    control.send(b"r")
    if plan["detach"]:  # the job's forks may hold the other end for ever
        threading.Thread(target=_answer, args=(control, streams, copy), daemon=True).start()
    else:
        _answer(control, streams, copy)
    for stream in streams:
        stream.thread.join()
    copy.put(FLUSHED)
    copy.thread.join(5)
    os._exit(0)


if __name__ == "__main__":
    main()
