"""Jobs that run on another system. See docs/development/add-a-remote-system.md.

Before a job starts, ``job_spec`` builds a command prefix that finds mldiag (``bootstrap``) or installs it
(``installer``, ``wheel``). Inside the job, ``launch`` starts the agent. Outside, a ``follower`` watches the
job through its system's ``backend``, and the ``finalizer`` stores what no agent could.
"""
