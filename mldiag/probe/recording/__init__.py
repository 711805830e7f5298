"""Counts steps and writes the recorded values to the spool."""
