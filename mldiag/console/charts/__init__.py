"""Prepares series for charts: cached in NumPy arrays, downsampled, and with the run's marks.

``mldiag.store.read`` decides which points a series holds. ``drawing`` copies them into a ``track``,
``downsample`` picks points using the track's ``pyramid``, and ``reader`` caches it all between requests.
"""
