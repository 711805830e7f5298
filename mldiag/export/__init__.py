"""Runs and their metrics as tables, in CSV, JSON Lines or Parquet. Only Parquet needs more than the core."""
