"""Names of the system series that measure how a busy machine affected a job."""

# A sample covers the time since the one before it.
DELAY = "machine/delay_percent"
RUNNING = "machine/running_percent"
CPU = "machine/cpu_percent"
CPU_WAIT = "machine/cpu_wait_percent"
OTHERS = "machine/others_cpu_percent"
STEAL = "machine/steal_percent"
THROTTLED = "machine/throttled_percent"
PYTHON_TASK = "machine/python_task_seconds"
HASH_TASK = "machine/hash_task_seconds"
THREADS = "machine/busy_threads"
