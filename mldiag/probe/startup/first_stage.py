"""Attaches a starting interpreter to its run, and puts off loading the probe until something needs it.

The probe takes several times as long to import as Python takes to start, and most of a job's processes never
use it. So this stage imports only built-in modules. It keeps crash stacks, passes on secrets, and loads the
rest when the job imports mldiag or a library that has hooks, or when the process is asked for something.

Until then mldiag's modules are kept out of ``sys.modules``. Every way of loading therefore goes through the
import of ``mldiag``, and Python's own lock on that import lets one thread load while the others wait.
"""

from __future__ import annotations

import atexit
import os
import sys

from mldiag.model.spool_files import START_FILE
from mldiag.probe import hooks
from mldiag.probe.imports import before_import, when_imported
from mldiag.probe.safety import hide_frame, raised_by_signal_handler, say, signals_deferred, suppress
from mldiag.probe.stacks.dumps import StackDumps
from mldiag.probe.standard_imports import standard_imports
from mldiag.probe.startup import process_start, variables
from mldiag.probe.startup.request_watch import RequestWatch

TYPE_CHECKING = False  # every interpreter of a job imports this file, and typing is slow to import
if TYPE_CHECKING:
    from typing import Any, Mapping

_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER")


def begin(spool: str) -> None:
    try:
        with open(os.path.join(spool, START_FILE), "rb") as file:
            crash_stacks, clock_capture_at = file.read().split()
    except OSError:  # the whole probe says what is wrong, unless the run has just ended
        with standard_imports():
            __import__("mldiag.probe.current")
        return
    process_start.prepare(spool)
    if int(crash_stacks):
        with suppress(OSError):
            StackDumps.of(spool)
    process_start.first_stage = stage = FirstStage(spool, float(clock_capture_at))
    stage.wait_until_needed()


class FirstStage:
    """What an interpreter has noted since it started, and the import hook that loads the probe."""

    def __init__(self, spool: str, clock_capture_at: float) -> None:
        self.spool, self.environment = spool, dict(os.environ)
        self.suspects: list[dict[str, str]] = []  # the variables that may have held a secret
        self.requests = RequestWatch(spool, clock_capture_at, self.load)
        self.is_loaded = False
        self._package: Any = sys.modules["mldiag"]
        self._loader = self._package.__loader__
        self._hidden = {
            name: sys.modules.pop(name) for name in list(sys.modules) if name.startswith("mldiag.")
        }
        sys.meta_path.insert(0, self)
        del sys.modules["mldiag"]
        atexit.register(self._at_exit)

    def wait_until_needed(self) -> None:
        variables.on_assignment(self._variables_set)
        self._send(self.environment)
        # Before a library's first line, so that no hook finds one of its modules half run.
        modules = {name for module in hooks.watched_modules() for name in (module, module.partition(".")[0])}
        for name in {*modules, "airflow"} - {"argparse"}:
            before_import(name, self.load)
            if name in sys.modules:
                self.load()
        when_imported("argparse", self._load_for_first_parser)

    def load(self) -> None:
        if not self.is_loaded:
            __import__("mldiag")

    def _variables_set(self, changed: Mapping[str, str]) -> None:
        self._send(changed)
        if any(name in changed for name in _GPU_VARIABLES):  # the probe reports which GPUs are the job's
            self.load()

    def _send(self, changed: Mapping[str, str]) -> None:
        suspects = variables.suspects_among(changed)
        if suspects:
            if suspects not in self.suspects:
                self.suspects.append(suspects)
            environment = changed if changed is self.environment else os.environ
            if not variables.send_to_agent(self.spool, suspects, environment):
                self.load()

    def _load_for_first_parser(self, argparse: Any) -> None:
        """Many modules import argparse, and few programs use it."""
        parser = getattr(argparse, "ArgumentParser", None)
        if self.is_loaded or not isinstance(parser, type):
            return
        real = parser.__init__  # type: ignore[misc]

        def create(*arguments: Any, **keywords: Any) -> None:
            try:
                self.load()
                real(*arguments, **keywords)
            except BaseException as error:
                hide_frame(error)
                raise

        parser.__init__ = variables.named_as(real, create)  # type: ignore[misc]

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name != "mldiag":
            return None
        real = self._package.__spec__
        spec = type(real)(name, self, origin=real.origin)
        spec.submodule_search_locations, spec.has_location = real.submodule_search_locations, True
        return spec

    def create_module(self, _spec: object) -> Any:
        sys.modules.update(self._hidden)  # first, since other threads go ahead once they see the package
        return self._package

    def exec_module(self, package: Any) -> None:
        package.__spec__.loader = self._loader
        # A handler that records must not find half a probe, and Python can drop its exception in an import.
        with signals_deferred():
            self.requests.close()
            try:
                with standard_imports():
                    __import__("mldiag.probe.current")
            except Exception as error:
                if raised_by_signal_handler(error):
                    raise
                say(f"warning: this process is not diagnosed: {error!r}")
            self.requests.leave()
            self.is_loaded = True
            sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def _at_exit(self) -> None:
        """Runs after the job's exit hooks, of which the earlier ones run after the probe's own."""
        self.requests.close_at_exit()
        self.requests.leave()
        finish = getattr(sys.modules.get("mldiag.probe.current"), "finish", None)
        if self.is_loaded and finish:
            finish()
