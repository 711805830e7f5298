"""Reads, converts and summarises profiler traces."""
