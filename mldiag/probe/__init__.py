"""The part inside the training process: spool writer, step clock and profiler drivers.

Standard library and ``mldiag.model`` only, on Python 3.8 and later. It never touches the network.
Frameworks are taken from ``sys.modules`` and nothing is imported on first use, because ``record``
may run in a signal handler that interrupted an import.
"""
