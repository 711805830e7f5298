"""Lays out a pipeline run for its page: the time axis, and the rows of its tasks."""
