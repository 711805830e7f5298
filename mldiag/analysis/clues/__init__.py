"""Finds where a run's log and charts show a verdict's evidence, an event or a finding.

Everything is worked out on reading, from the text of the clue, so it also serves runs that are already
stored. ``subjects`` says what a clue is about without reading anything. ``log_places`` then finds the lines
that a verdict quotes, and ``chart_places`` finds the step at which to open a chart.
"""
