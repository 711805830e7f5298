"""The three ways to run an agent, and the processes and pipes that they need.

``supervise`` runs it as the job's parent, ``sidecar`` beside a ``with`` block, and ``detached_agent`` after
the job's exit. Each uses only the public methods of ``Agent``. The ``relay`` copies the job's output.
"""
