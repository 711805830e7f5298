"""Writes what the agent has collected to the store."""
