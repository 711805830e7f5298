"""Chooses the process that captures for a rank, where no steps show which one trains.

A job's launcher, helpers and data loaders are Python processes too. Each leaves an offer in the spool, with
its stacks, and after a moment all draw the same conclusion from them.
"""

from __future__ import annotations

import contextlib
import glob
import json
import os
import sys
from typing import Any

from mldiag.probe.frameworks import any_loaded, framework_in_use
from mldiag.probe.ranks import current_place
from mldiag.probe.stacks.thread_stacks import describe_stacks

SECONDS = 0.5  # for every process to have noticed the request

_LAUNCHERS = frozenset(
    {"torchrun", "torch.distributed.run", "torch.distributed.launch", "accelerate", "deepspeed", "mldiag"}
)


def is_launcher() -> bool:
    module = getattr(getattr(sys.modules.get("__main__"), "__spec__", None), "name", "")
    script = os.path.basename(next(iter(getattr(sys, "argv", ())), ""))
    return bool(_LAUNCHERS & {script, module, module.replace(".__main__", "")})


def note_trainer(spool: str, rank: int) -> None:
    with contextlib.suppress(OSError), open(os.path.join(spool, f"trainer-{rank}.pid"), "w") as file:
        file.write(str(os.getpid()))


def _has_live_trainer(spool: str, rank: int) -> bool:
    try:
        with open(os.path.join(spool, f"trainer-{rank}.pid")) as file:
            pid = int(file.read())
        os.getpgid(pid)
    except (OSError, ValueError):
        return False
    return pid != os.getpid()


class Election:
    def __init__(self, spool: str, session: str) -> None:
        self._spool, self._folder = spool, os.path.join(spool, "captures", session, "offers")

    def offer(self, makes_steps: bool, born_at: float) -> None:
        place, workers = current_place(), sys.modules.get("multiprocessing.process")
        loader = getattr(sys.modules.get("torch.utils.data._utils.worker"), "_worker_info", None)
        command = " ".join(getattr(sys, "orig_argv", ()))
        helper = loader is not None or "multiprocessing.resource_tracker" in command
        pooled = bool(workers and "PoolWorker" in workers.current_process().name)
        # Among equals the youngest: a wrapper starts the trainer, and not the other way round.
        merit = [makes_steps, framework_in_use() is not None, any_loaded(), not pooled, born_at]
        offer = {"pid": os.getpid(), "rank": place.rank, "certainty": place.certainty, "merit": merit}
        offer.update(stands=not (is_launcher() or helper), stacks=describe_stacks("when it was asked"))
        os.makedirs(self._folder, exist_ok=True)
        path = os.path.join(self._folder, str(os.getpid()))
        with open(path, "w") as file:
            json.dump(offer, file)
        os.rename(path, f"{path}.json")

    def is_won(self, rank: int) -> bool:
        if _has_live_trainer(self._spool, rank):  # if it does not answer, no other can speak for it
            return False
        offers = [offer for offer in self._offers() if offer["stands"]]
        certainty = max((offer["certainty"] for offer in offers), default=0)
        rivals = [offer for offer in offers if (offer["rank"], offer["certainty"]) == (rank, certainty)]
        return bool(rivals) and max(rivals, key=lambda offer: offer["merit"])["pid"] == os.getpid()

    def other_stacks(self, rank: int) -> str:
        """Those of the rank's other processes: a hang may be a data loader's."""
        return "".join(o["stacks"] for o in self._offers() if o["rank"] == rank and o["pid"] != os.getpid())

    def _offers(self) -> list[dict[str, Any]]:
        offers = []
        for path in sorted(glob.glob(f"{glob.escape(self._folder)}/*.json")):
            with contextlib.suppress(OSError, ValueError), open(path) as file:
                offers.append(json.load(file))
        return offers
