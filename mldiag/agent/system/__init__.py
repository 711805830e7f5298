"""Sources of system metrics, one to a file. ``sampler`` runs them; docs/metrics.md lists their names."""
