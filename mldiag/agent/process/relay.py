"""Starts the relay, and speaks to it. ``relay_process`` says what it is for."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from mldiag.agent.process import relay_process
from mldiag.agent.process.output_streams import open_tap
from mldiag.model.states import describe_error
from mldiag.probe.safety import raised_by_signal_handler
from mldiag.probe.startup.output import OUTPUT_FILES, file_id

_START_SECONDS = 30.0
_FLUSH_SECONDS = 5.0
# All that would end it, but not the stop signals: it pauses with the job on Ctrl-Z.
_BLOCKED = signal.valid_signals() - {signal.SIGTSTP, signal.SIGTTIN, signal.SIGCONT}


class Relay:
    """Raises OSError if it cannot start.

    ``inlets`` maps the job's descriptors 1 and 2 to their replacements, where they need one. ``log_inlet``
    takes text for the stored log alone. ``copy`` gives the agent all of it, by the index of a name in
    ``streams``, and the socket ``later`` gives what is written after ``flush``. Without ``output`` it only
    witnesses signals.
    """

    def __init__(self, *, detach: bool, command: Sequence[str] = (), output: bool = True) -> None:
        self.inlets: dict[int, int] = {}
        self.streams: list[str] = []
        self._files: list[os.stat_result] = []
        self._owed = 0  # answers that came too late, and must not be taken for the next one
        with contextlib.ExitStack() as theirs, contextlib.ExitStack() as ours:
            ends: list[tuple[str, int, int | None]] = []
            for name, descriptors in _destinations() if output else ():
                kind, source, inlet = open_tap(descriptors[0])
                _closing(theirs, source)
                self.streams.append(name)
                if kind != relay_process.PIPE:
                    self._files.append(os.fstat(source))
                if inlet is None:
                    ends.append((kind, source, None))
                else:
                    self.inlets.update(dict.fromkeys(descriptors, _closing(ours, inlet)))
                    ends.append((kind, source, _closing(theirs, os.dup(descriptors[0]))))
            source, self.log_inlet = os.pipe()
            ends.append((relay_process.PIPE, _closing(theirs, source), None))
            self.streams.append("log")
            self.copy, copy_inlet = os.pipe()
            self._control, control = socket.socketpair()
            self.later, later = (end.detach() for end in socket.socketpair())
            for descriptor in (self.log_inlet, self.copy, self.later):
                _closing(ours, descriptor)
            ours.enter_context(self._control)
            theirs.enter_context(control)
            named = {"copy": _closing(theirs, copy_inlet), "later": _closing(theirs, later)}
            named["control"] = control.fileno()
            passed = [*named.values(), *(end for _, *pair in ends for end in pair if end is not None)]
            self.process = _spawn({"streams": ends, "detach": detach, **named}, passed, command)
            theirs.close()
            is_ready = self._ask(None, _START_SECONDS) is not None
            if not is_ready:
                self.process.kill()
            if detach or not is_ready:
                self.process.wait()
            if not is_ready:
                raise OSError("the output relay did not start")
            ours.pop_all()

    @classmethod
    def start(
        cls, warn: Callable[[str], None], *, detach: bool, command: Sequence[str] = (), output: bool = True
    ) -> Relay | None:
        """None, after a warning, if the run has to do without a log."""
        try:
            return cls(detach=detach, command=command, output=output)
        except OSError as error:
            if raised_by_signal_handler(error):
                raise
            warn(f"the job's output is not stored: {describe_error(error)}")
            return None

    def list_files(self, spool: Path) -> None:
        """Tells the job's processes which regular files lead to the log."""
        if self._files:
            with contextlib.suppress(OSError):
                (spool / OUTPUT_FILES).write_text(" ".join(map(file_id, self._files)))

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
            while (answer := self._control.recv(1)) and self._owed:
                self._owed -= 1
        except OSError as error:
            if raised_by_signal_handler(error):
                raise
            self._owed += request is not None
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


def _closing(stack: contextlib.ExitStack, descriptor: int) -> int:
    stack.callback(os.close, descriptor)
    return descriptor
