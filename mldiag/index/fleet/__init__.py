"""The part of the index behind the pages of a pipeline over time, and of all pipelines.

``entries`` and ``writing`` keep what a run's statuses say, whenever the index reads a run. Hours and changes
in speed need its steps, which ``measuring`` and ``comparing`` read later, while a page is open. Each write
updates the ``summaries``, so that ``history`` and ``week`` read few rows however many runs there are.
"""
