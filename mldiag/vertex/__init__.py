"""Custom training jobs on Vertex AI. The public API is ``Training``, ``run``, ``Result`` and ``JobFailed``.

``packaging`` and ``wrapping`` put the agent before a job's program, and ``backend`` submits and observes the
job through ``client``. In a replica, ``launcher`` starts the agent.
"""

from typing import TYPE_CHECKING

from mldiag.model.lazy_exports import lazy_exports

if TYPE_CHECKING:
    from mldiag.remote.follower import JobFailed, Result
    from mldiag.vertex.running import run
    from mldiag.vertex.training import Training

__all__ = ["JobFailed", "Result", "Training", "run"]
# Imported on first use, because each replica and each parse of a DAG imports this package.
__getattr__ = lazy_exports(
    __name__,
    JobFailed="mldiag.remote.follower",
    Result="mldiag.remote.follower",
    Training="mldiag.vertex.training",
    run="mldiag.vertex.running",
)
