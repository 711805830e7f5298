"""`make bench`: mldiag beside its peers. docs/performance.md gives the method.

A new peer is a file in tools/ and an entry in ``PEERS``. A new measurement is a function in measurements.py
and a line in ``MEASUREMENTS``, with a line in ``report.ROWS`` for each figure that it gives.
"""
