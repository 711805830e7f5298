"""The store: its layout and formats (docs/store-format.md), and reading runs from it.

It may import ``settings`` and ``model``. It knows nothing of processes or orchestrators.
"""
