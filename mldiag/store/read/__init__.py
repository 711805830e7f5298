"""Reads chunks, series and logs. Every command, page, comparison, export and publisher goes through here.

``chunks`` fetches and caches a writer's chunks, and ``logs`` reads their lines. For a series, ``sources``
chooses the stored columns, ``columns`` decodes and corrects them, ``segments`` and ``positions`` decide where
each point is drawn and whether it was replaced, and ``series`` joins those steps. ``last`` gives a run's last
values, and ``follow`` feeds the code that copies a running job's points elsewhere.
"""
