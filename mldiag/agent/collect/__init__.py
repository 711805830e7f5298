"""Turns what the job recorded and printed into chunks and status fields."""
