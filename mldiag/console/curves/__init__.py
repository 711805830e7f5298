"""Series as charts need them: cached in NumPy, downsampled, and with the run's marks.

``chunks`` reads the store, ``sources`` says which stored columns a name stands for, ``lines`` decodes those
into ``track``s, and ``downsample`` picks points with each track's ``pyramid``. ``reader`` joins them.
The rules are those of ``Run.series``, and a test holds the two equal.
"""
