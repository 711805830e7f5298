"""The part of mldiag that runs inside the training process.

``startup`` attaches a new interpreter to its run, and ``current`` holds its recorder. ``recording`` counts
steps and writes values to the spool, ``hooks`` detects them in frameworks, ``capture`` decides when the
``profilers`` run, ``devices`` reads accelerators, and ``stacks`` reports hangs and crashes.

The probe uses only the standard library and ``mldiag.model``, runs on Python 3.8, and never touches the
network. It takes frameworks from ``sys.modules`` and imports nothing on first use, because ``record`` may run
in a signal handler that interrupted an import.
"""
