"""Drives PyTorch's profiler, always on the training thread.

Its ``profile_all_threads`` would let another thread do it, but up to PyTorch 2.13 stopping that while an
operation begins or ends frees memory in use, and crashes the job.
"""

from __future__ import annotations

import contextlib
import functools
import gc
import inspect
import math
import os
import sys
from typing import Any, Callable, ClassVar

from mldiag.model.profile_options import ProfileOptions
from mldiag.probe.devices.cuda import is_capturing_graph
from mldiag.probe.imports import imported, when_imported
from mldiag.probe.profilers import cupti, script_profiler
from mldiag.probe.profilers.base import Profiler

# Elsewhere in PyTorch the thread's profiler state is about to be put back, or a graph is being traced.
_SAFE_PACKAGES = (
    *("torch.nn.", "torch.amp.", "torch.functional", "torch.utils._contextlib"),
    *("torch.multiprocessing.", "torch.distributed.elastic."),
)
# PyTorch has no call that tells how much it has recorded. This variable counts its blocks of operators.
_BLOCK_COUNTER = (
    "_ZZN5torch8profiler4impl19ThreadLocalSubqueue14TorchOpStorage10EventBlock"
    "INS1_21KinetoObserverContext5EventELm512EEC4EvE8counter_"
)
_BLOCK = 512
# Peak bytes for each operator, measured on a transformer, and what each option adds.
_OPERATOR_BYTES, _SHAPES_BYTES, _MEMORY_BYTES = 1600, 1500, 1500
_CUPTI_BUFFERS = 128 * 2**20  # Kineto's limit for the GPU's events
_CUPTI_BUFFER = 4 * 2**20
_CUPTI_START = 256 * 2**20


@functools.lru_cache(maxsize=None)
def _block_counter() -> Any:
    """Returns PyTorch's count of blocks of operators, or None in a build that does not export it."""
    ctypes, folder = sys.modules["ctypes"], os.path.dirname(sys.modules["torch"].__file__ or "")
    with contextlib.suppress(OSError, ValueError):
        library = ctypes.CDLL(os.path.join(folder, "lib", "libtorch_cpu.so"), os.RTLD_NOLOAD)
        return ctypes.c_uint64.in_dll(library, _BLOCK_COUNTER)
    return None


class TorchProfiler(Profiler):
    """Records with PyTorch's Kineto profiler, and counts its operators to estimate its memory."""

    name, label = "torch", "PyTorch"
    bound_to_thread = assumed_if_imported = True

    _watching: ClassVar[bool] = False
    _script_running: ClassVar[bool] = False  # unlike PyTorch's own flag, also while it only warms up
    _script_starts: ClassVar[int] = 0

    def __init__(self) -> None:
        self._torch = imported("torch")
        self._session: Any = None
        self._path = ""
        self._starts_before = self._blocks_before = 0
        self._options = ProfileOptions()

    @classmethod
    def has_started(cls) -> bool:
        return cls.is_usable() and imported("torch").cuda.is_initialized()

    @classmethod
    def is_running(cls) -> bool:
        flag = getattr(sys.modules.get("torch.autograd.profiler"), "_is_profiler_enabled", False)
        return cls._script_running or bool(flag)

    @classmethod
    def watch_script_profiler(cls) -> None:
        if not cls._watching:
            cls._watching = True
            for module in ("torch.autograd.profiler", "torch.autograd.profiler_legacy"):
                when_imported(module, cls._watch)

    @classmethod
    def _watch(cls, module: Any) -> None:
        """Wraps the functions that all of PyTorch's profilers, even NVTX's, start and stop through."""
        for name in ("_prepare_profiler", "_enable_profiler", "_enable_profiler_legacy"):
            if hasattr(module, name):
                setattr(module, name, cls._wrap_start(getattr(module, name), module))
        for name in ("_disable_profiler", "_disable_profiler_legacy"):
            if hasattr(module, name):
                setattr(module, name, cls._wrap_stop(getattr(module, name)))

    @classmethod
    def _wrap_start(cls, real: Callable[..., Any], module: Any) -> Callable[..., Any]:
        @functools.wraps(real)
        def start(*arguments: Any, **options: Any) -> Any:
            if script_profiler.is_mldiag_call():
                return real(*arguments, **options)
            was_running, cls._script_running = cls._script_running, True
            script_profiler.script_is_starting()
            cls._script_starts += 1
            if real.__name__ == "_enable_profiler" and hasattr(module, "_is_profiler_enabled"):
                module._is_profiler_enabled = True  # the caller set it, but the capture's stop cleared it
            try:
                return real(*arguments, **options)
            except BaseException:
                cls._script_running = was_running
                raise

        return start

    @classmethod
    def _wrap_stop(cls, real: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(real)
        def stop(*arguments: Any, **options: Any) -> Any:
            try:
                return real(*arguments, **options)
            finally:
                if not script_profiler.is_mldiag_call():
                    cls._script_running = False

        return stop

    def wait_for_device(self) -> None:
        if self._torch.cuda.is_initialized() and not is_capturing_graph():
            self._torch.cuda.synchronize()

    def start(self, folder: str, options: ProfileOptions) -> None:
        self._path = os.path.join(folder, "plugins", "torch.pt.trace.json")
        self._starts_before, self._options = self._script_starts, options
        self._blocks_before = getattr(_block_counter(), "value", 0)
        if self._script_starts:
            self._end_open_ranges()
        self._begin_session(options)

    def _begin_session(self, options: ProfileOptions) -> None:
        self._session = self._new_session(options)
        # PyTorch 2.11 warns about schedules on every first start. A filter would make Python forget which of
        # the script's own warnings it has shown.
        module: Any = self._torch.profiler.profiler
        warn_once = getattr(module, "_warn_once", None)
        if warn_once:
            module._warn_once = lambda *_, **__: None
        try:
            self._session.__enter__()
        finally:
            if warn_once:
                module._warn_once = warn_once

    def _new_session(self, options: ProfileOptions) -> Any:
        torch, cuda = self._torch, self._torch.cuda.is_initialized()
        chosen: dict[str, Any] = {
            "record_shapes": options.shapes,
            "profile_memory": options.memory,
            "with_stack": options.python,
        }
        with contextlib.suppress(AttributeError, TypeError):  # in newer versions, it makes stopping cheaper
            chosen["experimental_config"] = torch._C._profiler._ExperimentalConfig(trace_only=True)
        plain = torch.autograd.profiler.profile
        # torch.profiler looks after compiled CUDA graphs, but would spend seconds importing the compiler.
        if imported("torch._inductor.config") or "use_device" not in inspect.signature(plain).parameters:
            kinds = torch.profiler.ProfilerActivity
            return torch.profiler.profile(activities=[kinds.CPU, *[kinds.CUDA] * cuda], **chosen)
        return plain(use_kineto=True, use_device="cuda" if cuda else None, **chosen)

    def halt(self) -> bool:
        inner = getattr(self._session, "profiler", self._session)
        overtaken = self._script_starts != self._starts_before
        if overtaken:
            if self._script_running:
                return False
            inner._prepare_trace()  # the script's has used up the trace, and stopping without one crashes
        self.end_step()
        self._end_open_ranges()
        inner.use_device = None  # or it waits for the device, which may be the very thing that hangs
        with cupti.detached_afterwards(self._torch):
            self._session.__exit__(None, None, None)
        if overtaken:
            raise RuntimeError("the script started its own profiler on another thread")
        return True

    def discard(self) -> bool:
        torch = self._torch
        states = torch._C._profiler.ProfilerState
        marker = states.NVTX if torch.version.cuda else torch.profiler.itt.is_available() and states.ITT
        if self._script_starts != self._starts_before or (not marker and torch.__version__ < "2.13"):
            return False
        autograd = torch._C._autograd
        self.end_step()
        self._end_open_ranges()
        # Only the older profiler's stop can drop a thread's events unread. It serves the newer one too.
        autograd._disable_profiler_legacy(autograd._ProfilerDisableOptions(True, False))
        # Kineto's part of the recording is dropped when the next one begins. It first stops the thread's
        # profiler, and before PyTorch 2.13 fails if there is none, so it gets one that records nothing.
        if marker:
            plain = torch._C._profiler._ExperimentalConfig()
            autograd._enable_profiler(torch._C._profiler.ProfilerConfig(marker, *[False] * 5, plain), set())
        self._begin_session(ProfileOptions())
        self.halt()
        self._session = None
        return True

    def least_memory(self) -> int:
        return _CUPTI_START if self._torch.cuda.is_initialized() else super().least_memory()

    def counted_memory(self) -> float:
        blocks, options = getattr(_block_counter(), "value", 0) - self._blocks_before, self._options
        each = _OPERATOR_BYTES + options.shapes * _SHAPES_BYTES + options.memory * _MEMORY_BYTES
        return float(blocks * _BLOCK * each)

    def uncounted_limit(self) -> float:
        if self._options.python or _block_counter() is None:
            return math.inf
        return _CUPTI_BUFFERS if self._torch.cuda.is_initialized() else 0

    def buffer_bytes(self) -> int:
        return _CUPTI_BUFFER if self._torch.cuda.is_initialized() else 0

    def _end_open_ranges(self) -> None:
        """Ends each open ``record_function``, which would write to freed memory under a later profiler.

        Ending one twice does nothing. They are searched for, since TorchScript compiles the class's own code.
        """
        torch, kind = self._torch, self._torch.autograd.profiler.record_function
        end = torch.ops.profiler._record_function_exit
        for found in gc.get_referrers(kind, *kind.__subclasses__()):
            if issubclass(type(found), kind) and getattr(found, "run_callbacks_on_exit", False):
                record = getattr(found, "record", None)
                if record is not None:
                    end._RecordFunction(record)

    def export(self) -> None:
        session, self._session = self._session, None
        os.makedirs(os.path.dirname(self._path), exist_ok=True)  # or it silently writes nothing
        session.export_chrome_trace(self._path)
        if not os.path.exists(self._path):
            raise OSError("PyTorch wrote no trace; is the spool's disk full?")

    def leave_in_child(self) -> None:
        self._torch.autograd._enable_record_function(False)  # a data loader would record for ever

    def is_safe_point(self, frame: Any) -> bool:
        while frame is not None:
            module = str(frame.f_globals.get("__name__"))
            if module.startswith("torch.") and not module.startswith(_SAFE_PACKAGES):
                return False
            frame = frame.f_back
        return not is_capturing_graph()

    def annotation(self, name: str) -> Any:
        return self._torch.autograd.profiler.record_function(name)

    def _step_mark(self, step: int) -> Any:
        return self.annotation(f"ProfilerStep#{step}")
