"""The script that starts the agent's helper processes: ``entry.py MODULE ARGUMENT...``.

With ``python -m``, a file in the job's folder could shadow a module that the agent imports.
"""

import importlib
import importlib.util
import os
import sys

PATH_VARIABLE = "MLDIAG_AGENT_PATH"


def main() -> None:
    module, *arguments = sys.argv[1:]
    if module == "mldiag.agent.process.sidecar_process" and os.fork():
        os._exit(0)  # a job that waits for all of its children must not wait for the sidecar
    here = os.path.dirname(os.path.realpath(__file__))
    own = [entry for entry in sys.path if os.path.realpath(entry) != here]
    sys.path[:] = dict.fromkeys([*own, *os.environ.pop(PATH_VARIABLE).split(os.pathsep)])
    spec = importlib.util.spec_from_file_location(
        "mldiag", os.path.join(os.path.dirname(os.path.dirname(here)), "__init__.py")
    )
    assert spec is not None and spec.loader is not None
    sys.modules["mldiag"] = package = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    importlib.import_module(module).main(arguments)


if __name__ == "__main__":
    main()
