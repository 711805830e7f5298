"""What can be worked out from a run's data: so far, from its traces (docs/summaries.md).

It may import ``store`` and ``model``. It runs in training images, so it needs no protobuf, NumPy or XProf.
"""

from mldiag.analysis.stored_traces import profile_summaries

__all__ = ["profile_summaries"]
