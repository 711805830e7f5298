"""mldiag for Kubeflow Pipelines. ``instrument`` is the whole public API.

Where the pipeline is compiled: ``wrapping`` and ``pipeline_ir`` put ``command``'s prefix before a step's
command, ``planning`` gives it its share of a plan, ``trigger`` adds the input ``mldiag_profile``, and
``compat`` holds every use of kfp's internals.
In the step, where kfp may be missing: ``bootstrap.sh`` finds mldiag or runs ``installer``, and ``launcher``
runs the job, names it by ``task_folder`` and writes ``artifacts``. ``options`` travels between the two.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mldiag_kfp.wrapping import instrument

__all__ = ["instrument"]


def __getattr__(name: str) -> object:
    if name != "instrument":
        raise AttributeError(f"module 'mldiag_kfp' has no attribute {name!r}")
    from mldiag_kfp.wrapping import instrument

    return instrument
