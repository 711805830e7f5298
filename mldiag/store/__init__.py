"""The store's layout and file formats, and the code that reads runs from it.

It may import ``settings`` and ``model``. It knows nothing of processes or orchestrators.
"""
