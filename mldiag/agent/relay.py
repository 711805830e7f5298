"""Starts the relay, and speaks to it. ``relay_process`` says what it is for."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import termios
from collections.abc import Iterator, Sequence
from typing import Any

from mldiag.agent import relay_process

_START_SECONDS = 10.0
_FLUSH_SECONDS = 5.0
# All that would end it, but not the stop signals: it pauses with the job on Ctrl-Z.
_BLOCKED = signal.valid_signals() - {signal.SIGTSTP, signal.SIGTTIN, signal.SIGCONT}


class Relay:
    """Raises OSError if it cannot start.

    ``inlets`` maps the job's descriptors 1 and 2 to their replacements, ``log_inlet`` takes text for the
    stored log alone, and ``copy`` gives the agent all of it, by the index of a name in ``streams``.
    Without ``output`` it only witnesses signals.
    """

    def __init__(self, *, detach: bool, command: Sequence[str] = (), output: bool = True) -> None:
        self.inlets: dict[int, int] = {}
        self.streams: list[str] = []
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            ends: list[tuple[int, int | None]] = []
            for name, descriptors in _destinations() if output else ():
                source, inlet = _open_like(descriptors[0])
                ours.callback(os.close, inlet)
                ends.append((_closing(theirs, source), _closing(theirs, os.dup(descriptors[0]))))
                self.streams.append(name)
                self.inlets.update(dict.fromkeys(descriptors, inlet))
            source, self.log_inlet = os.pipe()
            ends.append((_closing(theirs, source), None))
            self.streams.append("log")
            self.copy, copy_inlet = os.pipe()
            self._control, control = socket.socketpair()
            for stack, descriptor in ((ours, self.log_inlet), (ours, self.copy), (theirs, copy_inlet)):
                _closing(stack, descriptor)
            ours.enter_context(self._control)
            theirs.enter_context(control)
            plan = {"streams": ends, "copy": copy_inlet, "control": control.fileno(), "detach": detach}
            passed = [
                copy_inlet,
                control.fileno(),
                *(end for pair in ends for end in pair if end is not None),
            ]
            self.process = _spawn(plan, passed, command)
            theirs.close()
            if detach:
                self.process.wait()
            if self._ask(None, _START_SECONDS) is None:
                raise OSError("the output relay did not start")
            ours.pop_all()

    def close_inlets(self) -> None:
        for inlet in {*self.inlets.values(), self.log_inlet}:
            os.close(inlet)

    def also_received(self, number: int) -> bool:
        """Whether the relay got this signal too, since it was last asked."""
        return bool(self._ask(number, 2.0))

    def flush(self) -> bool:
        """Ends the copy once all that was written is out. True if standard error stands in mid-line."""
        mid_line = self._ask(relay_process.FLUSH_REQUEST, _FLUSH_SECONDS) or 0
        self._control.close()
        return any(mid_line >> at & 1 for at, name in enumerate(self.streams) if name in ("stderr", "output"))

    def _ask(self, request: int | None, seconds: float) -> int | None:
        try:
            self._control.settimeout(seconds)
            if request is not None:
                self._control.send(bytes([request]), getattr(socket, "MSG_NOSIGNAL", 0))
            answer = self._control.recv(1)
        except OSError:
            self._control.close()  # a late answer would be taken for the next one
            return None
        return answer[0] if answer else None


def _spawn(plan: dict[str, Any], passed: list[int], command: Sequence[str]) -> subprocess.Popen[bytes]:
    # Its command line holds the job's and not our name, so `pkill -f` treats it as it treats the job.
    folder, script = os.path.split(relay_process.__file__)
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, _BLOCKED)
    try:
        return subprocess.Popen(
            [os.path.realpath(sys.executable), "-I", "-S", script, json.dumps(plan), *command],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=passed,
            start_new_session=plan["detach"],
        )
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def _destinations() -> Iterator[tuple[str, tuple[int, ...]]]:
    # Python leaves these None for a closed descriptor, whose number some file may have taken since.
    open_ones = [
        number for number, stream in ((1, sys.__stdout__), (2, sys.__stderr__)) if stream is not None
    ]
    if len(open_ones) == 2 and os.path.sameopenfile(1, 2):
        yield "output", (1, 2)  # two pipes would scramble the order
    else:
        yield from (("stdout" if number == 1 else "stderr", (number,)) for number in open_ones)


def _open_like(destination: int) -> tuple[int, int]:
    if not os.isatty(destination):
        return os.pipe()
    source, inlet = os.openpty()
    modes = termios.tcgetattr(destination)
    modes[1] &= ~termios.OPOST  # the real terminal turns newlines into CRLF, once
    termios.tcsetattr(inlet, termios.TCSANOW, modes)
    relay_process.copy_window_size(destination, inlet)
    return source, inlet


def _closing(stack: contextlib.ExitStack, descriptor: int) -> int:
    stack.callback(os.close, descriptor)
    return descriptor
