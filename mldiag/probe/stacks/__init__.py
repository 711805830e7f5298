"""Reports the stacks of the job's threads after a hang or a crash."""
