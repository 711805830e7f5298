"""Profile plans for whole pipelines, which are resolved to one task's schedule before it starts.

When a pipeline is built, ``files`` reads a ``plan``, ``calendars`` checks its time zone and cron windows,
``patterns`` matches its tasks, and ``review`` finds its mistakes. These may need the ``plans`` extra. When a
task starts, perhaps with only the core installed, ``choice`` picks a rule from its ``task_plan``, using
``runs`` and ``history``. The store is passed in, because this package must not import it.
"""
