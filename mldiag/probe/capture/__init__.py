"""Decides when to profile, and runs each capture."""
