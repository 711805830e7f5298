"""The errors that starting a viewer can raise."""

from __future__ import annotations

from mldiag.model.errors import MLDiagError
from mldiag.model.wording import counted
from mldiag.viewers.instance import Instance


class ViewerError(MLDiagError):
    """A viewer could not be started. ``output`` is the end of what it printed."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class LimitError(MLDiagError):
    """A user is at their limit of instances. ``instances`` are theirs, the best one to delete first."""

    def __init__(self, limit: int, instances: list[Instance]) -> None:
        if limit:
            count = counted(len(instances), "TensorBoard instance")
            message = f"You have {count}, and the limit is {limit}. Delete one to start another."
        else:
            message = "TensorBoard is turned off here. An administrator can allow it with `viewers_per_user`."
        super().__init__(message)
        self.instances = instances
