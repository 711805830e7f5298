"""Splits a task that holds several experiments into child runs."""
