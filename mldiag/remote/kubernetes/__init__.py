"""Jobs that run in Kubernetes pods."""
