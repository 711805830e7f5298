"""An attempt's output, metrics and events as one filtered log, and the metrics that are taken from it.

A ``stream`` reads one kind of entry from one writer, and the ``explorer`` merges streams.
It imports the store, and none of the console's dependencies.
"""

from mldiag.logs.definitions import PREFIX, Definition, home_store_of
from mldiag.logs.entries import Entry, Filter
from mldiag.logs.explorer import Explorer, Page
from mldiag.logs.log_metrics import LogMetrics

__all__ = ["PREFIX", "Definition", "Entry", "Explorer", "Filter", "LogMetrics", "Page", "home_store_of"]
