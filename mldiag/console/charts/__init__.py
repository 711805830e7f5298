"""Series as charts need them: cached in NumPy, downsampled, and with the run's marks.

``mldiag.store.read`` decides what a series holds. ``drawing`` copies that into ``track``s, ``downsample``
picks points with each track's ``pyramid``, and ``reader`` keeps all of it between requests.
"""
