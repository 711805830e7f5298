"""Measures how often findings name a planted cause of slowness, and how often a healthy job gets one."""
