"""Measures system metrics. Each source has a file, and ``sampler`` runs them all."""
