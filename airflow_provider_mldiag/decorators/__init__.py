"""``@task.mldiag``."""
