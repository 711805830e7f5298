"""Sends the agent the secrets in this process's environment, including those set after it has started.

A secret is sent as it is set, as by ``load_dotenv``, so the agent has it before the script can print it.
"""

from __future__ import annotations

import os
from typing import Callable, Mapping, Sequence

from mldiag.model.secrets import Masker
from mldiag.probe.safety import raised_by_signal_handler
from mldiag.probe.startup.variables import on_assignment

_PIECE = 300  # characters, each of which JSON may spell with 12 bytes; the pipe takes 4,096 at a time

masker = Masker()  # knows this process's secrets, for what it writes to the spool
_share: Callable[[Sequence[str]], None] | None = None
_shared: set[str] = set()


def watch_environment(share: Callable[[Sequence[str]], None], earlier: Sequence[Mapping[str, str]]) -> None:
    """Passes each secret in the environment to ``share`` once, now and whenever one is set.

    ``earlier`` holds the variables that the process has had, and may since have changed or removed.
    """
    global _share
    _share = share
    _shared.clear()
    on_assignment(_learn)
    for variables in (os.environ, *earlier):
        _learn(variables)


def _learn(variables: Mapping[str, str]) -> None:
    try:
        masker.learn_environment(variables)
        new = [value for value in masker.values if value not in _shared]
        if new and _share:
            _shared.update(new)
            _share([piece for value in new for piece in _pieces(value)])
    except Exception as error:
        if raised_by_signal_handler(error):
            raise


def _pieces(value: str) -> list[str]:
    """Splits a long secret into equal parts, each of which is then masked by itself."""
    count = -(-len(value) // _PIECE)
    return [value[len(value) * at // count : len(value) * (at + 1) // count] for at in range(count)]
