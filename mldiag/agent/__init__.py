"""The process beside the job: supervising, sampling, keeping the log and shipping the spool.

``supervise`` runs it as the job's parent and ``sidecar`` beside a ``with`` block; ``agent.Agent`` is the
work that both share. It may import ``store``, ``settings``, ``probe`` and ``model``.
"""
