"""Starts and supervises the job's processes, and the agent's own."""
