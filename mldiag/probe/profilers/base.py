"""The interface of a profiler's driver."""

from __future__ import annotations

import abc
import contextlib
import math
from typing import Any, ClassVar

from mldiag.model.profile_options import ProfileOptions
from mldiag.probe.imports import imported


class Profiler(abc.ABC):
    """Drives one use of a profiler: ``start``, then ``halt``, then ``export``."""

    name: ClassVar[str]  # the framework's top-level module
    label: ClassVar[str]  # its name in messages
    assumed_if_imported: ClassVar[bool] = False  # whether it may be training though ``has_started`` is false
    # Whether ``start`` and ``halt`` must be called on one thread, the only one that it then records.
    bound_to_thread: ClassVar[bool] = False

    _mark: Any = None

    @classmethod
    def is_usable(cls) -> bool:
        """Whether the profiler can be started without importing or initializing anything for the job."""
        return imported(cls.name) is not None

    @classmethod
    def has_started(cls) -> bool:
        """Whether the framework has set up its devices, which suggests that the job trains with it."""
        return cls.is_usable()

    @classmethod
    def is_running(cls) -> bool:
        """Whether anyone has the framework's profiler running. The framework may not be loaded."""
        return False

    @classmethod
    def watch_script_profiler(cls) -> None:
        """Arranges for ``script_profiler.script_is_starting`` to be called before the script profiles."""
        return

    def wait_for_device(self) -> None:
        """Waits for queued work. Without this before start and stop, a trace holds the wrong steps."""
        return

    @abc.abstractmethod
    def start(self, folder: str, options: ProfileOptions) -> None:
        """Starts recording a trace that will be written somewhere below ``folder``/plugins."""

    def halt(self) -> bool:
        """Ends the recording, if that is separate from exporting it. Returns False to be called again."""
        return True

    @abc.abstractmethod
    def export(self) -> None:
        """Writes the trace. This is slow, so it is called on a background thread."""

    def discard(self) -> bool:
        """Ends the recording without unpacking it, in place of ``halt`` and ``export``, if it can."""
        return False

    def least_memory(self) -> int:
        """Returns the free bytes that it takes to start."""
        return 32 * 2**20

    def counted_memory(self) -> float:
        """Returns the bytes that stopping will take for the events that the driver can count."""
        return 0

    def uncounted_limit(self) -> float:
        """Returns the most bytes that other events can fill. Only the process's growth shows those."""
        return math.inf

    def buffer_bytes(self) -> int:
        """Returns the size of each allocation for those other events, if one lasts several steps."""
        return 0

    def leave_in_child(self) -> None:
        """Stops recording in a process that was forked meanwhile."""
        return

    def is_safe_point(self, frame: Any) -> bool:
        """Whether the training thread, interrupted in ``frame``, may call ``start`` or ``halt``."""
        return True

    def begin_step(self, step: int) -> None:
        self.end_step()
        mark = self._step_mark(step)
        mark.__enter__()
        self._mark = mark

    def end_step(self) -> None:
        mark, self._mark = self._mark, None
        if mark is not None:
            mark.__exit__(None, None, None)

    def annotation(self, name: str) -> Any:
        """Returns a context manager that shows in the trace as a span called ``name``."""
        return contextlib.nullcontext()

    @abc.abstractmethod
    def _step_mark(self, step: int) -> Any:
        """Returns a context manager whose span the viewers show as that step."""
