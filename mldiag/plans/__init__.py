"""Pipeline-level plans, resolved to one task's schedule before it starts.

It may import ``model`` and ``settings``. It reads plan files and nothing else: what it needs from the store is
passed in. ``choice`` and ``periods`` run in a task's image, so they need only the standard library.
"""
