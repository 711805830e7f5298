"""Exports runs as CSV, JSON Lines or Parquet tables, and as support bundles. Only Parquet needs an extra."""
