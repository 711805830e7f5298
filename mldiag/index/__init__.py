"""Run search."""
