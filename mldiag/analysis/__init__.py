"""Derives results from a run's data: ``diagnosis``, ``health``, ``performance`` and ``traces``.

It may import ``store``, ``settings``, ``probe`` and ``model``. It runs in training images, so it needs no
protobuf, NumPy or XProf.
"""

from mldiag.analysis.traces.stored import profile_summaries

__all__ = ["profile_summaries"]
