"""Health checks for a running job. They are given the current time, and do no input or output."""
