"""The agent: the process that runs beside a job and gets what the job does into the store.

The job's processes write rows to a local ``spool``, and a relay copies their output. At every interval,
``collect`` seals the new rows, the output and the samples from ``system`` into a chunk in the spool, and
updates the ``run_state``. ``child_runs`` sorts the rows by experiment, and ``health`` checks them and raises
alerts. ``ship`` writes the chunks and the status to the store on other threads, so a store that hangs never
holds up collection.

``agent.Agent`` builds these parts, and runs their threads and the shutdown. ``process`` has the three
ways to run an agent: as the job's parent, as a sidecar, and detached after the job's exit.
"""
