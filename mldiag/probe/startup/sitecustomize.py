"""Runs the ``sitecustomize`` that this one hides, and then attaches the process to its run.

Any interpreter may find this file, Python 2 included, so it keeps to syntax that all of them read.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable  # noqa: F401

_LINK_FOLDERS = ".packages"  # holds one folder for each installation of mldiag
_ALREADY_RUN = "_mldiag_sitecustomize_skips"


def _is_link_folder(folder):
    # type: (str) -> bool
    return os.path.basename(os.path.dirname(os.path.abspath(folder))) == _LINK_FOLDERS


def _run_hidden():
    # type: () -> None
    # The hidden module may itself look for the next sitecustomize, and so find this one again.
    skipped = getattr(sys, _ALREADY_RUN, ())
    for folder in sys.path:
        load = None if _is_link_folder(folder) or folder in skipped else _loader_in(folder)
        if load:
            setattr(sys, _ALREADY_RUN, skipped + (folder,))  # noqa: RUF005
            try:
                load()
            finally:
                vars(sys).pop(_ALREADY_RUN, None)
            return


def _loader_in(folder):
    # type: (str) -> Callable[[], object] | None
    if sys.version_info < (3, 5):  # noqa: UP036
        import imp

        try:
            found = imp.find_module("sitecustomize", [folder])
        except ImportError:
            return None
        return lambda: imp.load_module("sitecustomize", *found)
    # Loaded already, unlike importlib.util.
    machinery = sys.modules["_frozen_importlib"]
    spec = sys.modules["_frozen_importlib_external"].PathFinder.find_spec("sitecustomize", [folder])

    def load():
        # type: () -> None
        sys.modules["sitecustomize"] = module = machinery.module_from_spec(spec)
        spec.loader.exec_module(module)

    return load if spec and spec.loader else None


def _should_attach():
    # type: () -> bool
    command = getattr(sys, "orig_argv", [])[1:3]
    return (
        sys.version_info >= (3, 8)
        and os.path.isdir(os.environ.get("MLDIAG_RUN_SPOOL", ""))
        and os.environ.get("MLDIAG_DISABLE", "").strip().lower() not in ("1", "true", "yes", "on")
        and os.path.basename(sys.argv[0]) != "mldiag"
        and command != ["-m", "mldiag"]
    )


def _attach():
    # type: () -> None
    # The installation may have no .pyc files for this Python, so the first stage keeps its own here.
    folder, before = os.path.dirname(__file__), (sys.pycache_prefix, sys.dont_write_bytecode)
    if _is_link_folder(folder) and os.access(folder, os.W_OK):
        sys.pycache_prefix, sys.dont_write_bytecode = os.path.join(folder, ".bytecode"), False
    try:
        stage = __import__("mldiag.probe.startup.first_stage", fromlist=["begin"])
    finally:
        sys.pycache_prefix, sys.dont_write_bytecode = before
    stage.begin(os.environ["MLDIAG_RUN_SPOOL"])


def _main():
    # type: () -> None
    try:
        _run_hidden()
    finally:
        try:
            if _should_attach():
                _attach()
        except Exception as error:
            sys.stderr.write("mldiag: warning: this process is not diagnosed: " + repr(error) + "\n")


if __name__ == "sitecustomize":
    _main()
