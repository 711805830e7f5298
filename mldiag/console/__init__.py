"""The web console: its pages, its JSON API, and the proxy in front of the viewers.

It may import ``viewers`` and all below it, and needs the ``console`` extra. Every address that it gives
out is relative, so it works wherever it is mounted.
"""
