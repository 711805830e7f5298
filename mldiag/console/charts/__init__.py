"""Prepares series for charts: cached in NumPy arrays, downsampled, and with the run's marks.

``mldiag.store.read`` decides which points a series holds. ``builder`` copies them into a ``line``,
``downsample`` picks points using the line's ``pyramid``, and ``reader`` caches it all between requests.
"""
