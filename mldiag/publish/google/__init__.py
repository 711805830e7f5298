"""Destinations in Google Cloud."""
