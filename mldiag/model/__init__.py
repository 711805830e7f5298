"""Identity, states, schedules and masking: pure code on the standard library.

It is imported inside training processes, so it imports nothing else and runs on Python 3.8.
"""
