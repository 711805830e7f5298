"""Compacts and deletes stored runs."""
