"""What a profiler's driver does."""

from __future__ import annotations

import abc
import math
from typing import Any, ClassVar

from mldiag.model.options import ProfileOptions


class Profiler(abc.ABC):
    """One use of a profiler: ``start``, ``halt``, ``export``."""

    name: ClassVar[str]
    # Whether ``start`` and ``halt`` must be called on one thread, the only one that it then records.
    bound_to_thread: ClassVar[bool] = False

    _mark: Any = None

    @classmethod
    def is_usable(cls) -> bool:
        return True

    @classmethod
    def is_running(cls) -> bool:
        """Whether anyone has the framework's profiler running. The framework may not be loaded."""
        return False

    @classmethod
    def set_tripwire(cls) -> None:
        """From now on, ``tripwire.trip`` is called before the script starts the framework's profiler."""
        return

    def wait_for_device(self) -> None:
        """Without this before both start and stop, a trace holds other steps than those dispatched."""
        return

    @abc.abstractmethod
    def start(self, folder: str, options: ProfileOptions) -> None:
        """The trace will lie somewhere below ``folder``/plugins."""

    def halt(self) -> bool:
        """Ends the recording, where that is apart from exporting it. False: ask again later."""
        return True

    @abc.abstractmethod
    def export(self) -> None:
        """Slow, so it is called on a thread of its own."""

    def discard(self) -> bool:
        """Ends the recording without unpacking it, in place of ``halt`` and ``export``. False if unable."""
        return False

    def least_memory(self) -> int:
        """The free bytes that it takes to start."""
        return 32 * 2**20

    def counted_memory(self) -> float:
        """The bytes that stopping will take for those events so far that the driver can count."""
        return 0

    def uncounted_limit(self) -> float:
        """The most bytes that other events can fill while recording. Only the process's growth shows them."""
        return math.inf

    def buffer_bytes(self) -> int:
        """How much it allocates at a time for those other events, if that is enough to last several steps."""
        return 0

    def leave_in_child(self) -> None:
        """In a process that was forked during the recording."""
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

    @abc.abstractmethod
    def _step_mark(self, step: int) -> Any:
        """A context manager whose span viewers take for that step."""
