"""TensorBoard and XProf: their processes, and the local mirrors of runs that they read.

A back end is one file and one line in ``pool.BACKENDS``. This package may import ``analysis``, ``store``,
``settings`` and ``model``. It imports neither a web framework nor the viewers themselves.
"""
