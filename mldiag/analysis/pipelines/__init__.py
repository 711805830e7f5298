"""Reads a whole pipeline run, for its page, the API and ``mldiag pipeline``. Start at ``reader``."""
