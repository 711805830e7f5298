"""The log explorer."""
