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
    """Imports the probe with the standard library's modules, though the job may have some of the same names.

    Those are then removed from ``sys.modules``, so that the job still gets its own.
    """
    added = [os.path.abspath(folder) for folder in os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    standard = os.path.dirname(os.__file__)
    job_folders = [f for f in sys.path if f in added and f != standard and not _is_link_folder(f)]
    path, before = sys.path, set(sys.modules)
    sys.path = [folder for folder in path if folder not in job_folders]
    try:
        start = __import__("mldiag.probe.startup.process_start", fromlist=["prepare"])
        start.prepare(os.environ["MLDIAG_RUN_SPOOL"])
        __import__("mldiag.probe.current")
    finally:
        sys.path = path
        folders = job_folders + [_script_folder()]  # noqa: RUF005
        new = set(sys.modules) - before
        for package in {name.partition(".")[0] for name in new} & new - {"mldiag"}:
            if package not in sys.builtin_module_names and any(_has_module(f, package) for f in folders):
                for name in new:
                    if name.partition(".")[0] == package:
                        del sys.modules[name]


def _script_folder():
    # type: () -> str
    """Returns the folder that Python is about to put first on the path."""
    script = sys.argv[0]
    if script in ("", "-", "-c", "-m"):
        return os.curdir
    return script if os.path.isdir(script) else os.path.dirname(os.path.realpath(script))


def _has_module(folder, module):
    # type: (str, str) -> bool
    stem = os.path.join(folder, module)
    return os.access(stem + ".py", os.F_OK) or os.access(os.path.join(stem, "__init__.py"), os.F_OK)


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
