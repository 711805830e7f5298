"""Has ``faulthandler`` write stacks into the spool, at a crash and on a signal from the agent.

They go to a file, so that the job's output stays as it is. The job's own handlers are left alone.
"""

from __future__ import annotations

import atexit
import faulthandler
import os
import sys
from _weakref import ref

from mldiag.model.spool_files import DUMP_SUFFIX, STACKS_FOLDER
from mldiag.probe.imports import when_imported
from mldiag.probe.safety import suppress

import _signal  # type: ignore[import-not-found]  # isort: skip

TYPE_CHECKING = False  # every interpreter of a job imports this file, and typing is slow to import
if TYPE_CHECKING:
    from typing import Any, Callable

# A process ignores it by default, so it is harmless even where the handler has gone.
DUMP_SIGNAL: int = _signal.SIGURG
# A JVM uses SIGSEGV itself, and removing this handler after it has started would remove the JVM's too.
_JVM_BRIDGES = ("jpype", "jnius", "javabridge")


class _DumpFile:
    """The file given to ``faulthandler``, which drops it as soon as the job installs a handler of its own."""

    def __init__(self, descriptor: int) -> None:
        self.fileno = lambda: descriptor


class StackDumps:
    """Installs the handlers, or raises OSError. A fork goes on writing to its parent's file."""

    _of_spool: dict[str, StackDumps] = {}  # noqa: RUF012

    @classmethod
    def of(cls, spool: str) -> StackDumps:
        """Returns the process's handlers for this spool, which it may have had since it started."""
        found = cls._of_spool.get(spool)
        if found is None or found._closed:
            found = cls(spool)
            cls._of_spool = {spool: found}
        return found

    def __init__(self, spool: str) -> None:
        self._owner = os.getpid()
        self._path = os.path.join(spool, STACKS_FOLDER, f"{self._owner}{DUMP_SUFFIX}")
        self.descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._catches_crashes: Callable[[], object] = lambda: None
        self._catches_signal: Callable[[], object] = lambda: None
        self._closed = False
        if not (faulthandler.is_enabled() or _is_caught(_signal.SIGSEGV)):
            self._catches_crashes = self._install(faulthandler.enable)
        atexit.register(self._at_exit)
        for name in _JVM_BRIDGES:
            when_imported(name, lambda _: self._stop_catching_crashes())

    def listen_on_this_thread(self) -> bool:
        """Lets the agent's signal reach the calling thread, and returns whether it will dump the stacks."""
        if not (self._closed or _is_caught(DUMP_SIGNAL)):
            self._catches_signal = self._install(lambda file: faulthandler.register(DUMP_SIGNAL, file))
        if self._catches_signal():
            _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [DUMP_SIGNAL])
        return bool(self._catches_signal())

    def close(self) -> None:
        self._closed = True
        atexit.unregister(self._at_exit)
        self._stop_catching_crashes()
        if self._catches_signal():
            faulthandler.unregister(DUMP_SIGNAL)
        with suppress(OSError):
            if os.path.samestat(os.fstat(self.descriptor), os.stat(self._path)):  # the job may have closed it
                os.close(self.descriptor)

    def _stop_catching_crashes(self) -> None:
        if self._catches_crashes():
            faulthandler.disable()

    def _install(self, install: Callable[[Any], None]) -> Callable[[], object]:
        """Installs a handler, and returns a function whose result is true while that handler is in place."""
        file = _DumpFile(self.descriptor)
        install(file)
        return ref(file)

    def _at_exit(self) -> None:
        error = getattr(sys, "last_value", None)
        with suppress(OSError):
            # In a virtualenv task, Airflow's excepthook reports the error elsewhere than the job's output.
            if error and str(getattr(sys.excepthook, "__module__", "")).startswith("airflow"):
                lines = sys.modules["traceback"].format_exception(type(error), error, error.__traceback__)
                with open(self._path, "a", errors="backslashreplace") as file:
                    file.writelines(lines)
            if os.getpid() == self._owner and not os.path.getsize(self._path):
                os.unlink(self._path)


def _is_caught(number: int) -> bool:
    """Whether a signal has a handler, including one of native code that Python does not know of."""
    with suppress(OSError), open("/proc/self/status", "rb") as status:
        masks = status.read().partition(b"\nSigCgt:")[2].split(None, 1)[:1]
        return any(int(mask, 16) >> (number - 1) & 1 for mask in masks)
    return bool(_signal.getsignal(number) != _signal.SIG_DFL)
