"""Makes each job of a Hydra multirun an experiment, named by its overrides and with its whole config."""

from __future__ import annotations

import functools
import inspect
import sys
from typing import Any, Callable

from mldiag.model.jsontext import plain_config
from mldiag.probe.hooks.library import LibraryPatcher
from mldiag.probe.recording import experiments
from mldiag.probe.recording.detection import Detection
from mldiag.probe.recording.experiments import Block
from mldiag.probe.safety import hide_frame

LIBRARY = LibraryPatcher("Hydra")
VALUE = "value"


def _begin(_: Detection, bind: Callable[[], inspect.BoundArguments]) -> Block | None:
    given = bind().arguments
    if given["job_subdir_key"] is None:  # a single run
        return None
    config, plain = given["config"], sys.modules["omegaconf"].OmegaConf.to_container
    # Interpolations stay as written: resolving one runs the script's resolvers, and may fix a time or a seed.
    whole = plain(config, resolve=False)
    hydra = whole.pop("hydra")
    label = ",".join(hydra["overrides"]["task"]) or f"job-{hydra['job'].get('num')}"
    direction = str((hydra.get("sweeper") or {}).get("direction")).rpartition(".")[2]
    goals = {VALUE: direction[:3]} if direction in ("minimize", "maximize") else {}
    return experiments.begin(None, plain_config(whole), {}, {"label": label, "goals": goals, "alone": False})


def _end(_: Detection, block: Block, result: Any, error: BaseException | None) -> None:
    # Hydra catches the job's exception, and its ``return_value`` would raise that again.
    returned = getattr(result, "_return_value", None)
    if result is not None and result.status.name == "FAILED":
        error = returned
    elif isinstance(returned, (int, float)) and not isinstance(returned, bool):
        block.record({VALUE: float(returned)})
    block.end(experiments.outcome_of(error))


def _patch(module: Any) -> None:
    real, signature = module.run_job, inspect.signature(module.run_job)

    @functools.wraps(real)
    def run_job(*arguments: Any, **keywords: Any) -> Any:
        block = LIBRARY.call(_begin, lambda: signature.bind(*arguments, **keywords))
        try:
            result = real(*arguments, **keywords)
        except BaseException as error:
            if block:
                LIBRARY.call(_end, block, None, error)
            hide_frame(error)
            raise
        if block:
            LIBRARY.call(_end, block, result, None)
        return result

    # Launchers import it by name, and a run may start after they have.
    for name, user in list(sys.modules.items()):
        if name.startswith(("hydra.", "hydra_plugins.")) and vars(user).get("run_job") is real:
            user.run_job = run_job  # type: ignore[attr-defined]


PATCHES = {"hydra.core.utils": _patch}
