"""Merges an attempt's output, metrics and events into one filtered log, and derives metrics from it.

A ``stream`` reads one kind of entry from one writer, and the ``explorer`` merges streams. The package imports
the store, and none of the console's dependencies.
"""

from mldiag.logs.definitions import PREFIX, Definition, home_store_of
from mldiag.logs.entries import Entry, Filter
from mldiag.logs.explorer import Explorer
from mldiag.logs.log_metrics import LogMetrics

__all__ = ["PREFIX", "Definition", "Entry", "Explorer", "Filter", "LogMetrics", "home_store_of"]
