"""Watches a running job for problems, and explains its failure.

``monitor`` passes collected data to ``checks``, which applies the rules of ``mldiag.analysis.health``. An
alert goes to the run, the task's log and the ``webhook``, and ``stopping`` ends the job if the user asked for
that. When a job fails, ``failure_analyzer`` gives the verdict.
"""
