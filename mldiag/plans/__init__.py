"""Pipeline-level plans, resolved to one task's schedule before it starts.

Where a pipeline is built: ``files`` reads a ``plan``, ``calendars`` checks its zone and cron windows,
``patterns`` matches its tasks, and ``review`` finds its mistakes. These may need the ``plans`` extra.
Where a task starts, perhaps with the core alone: ``choice`` decides from its ``task_plan``, by ``runs`` and
``history``. The package imports only ``model`` and ``settings``; the store is passed in.
"""
