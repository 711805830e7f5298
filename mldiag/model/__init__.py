"""Pure values and logic that every layer shares: identity, states, schedules and secret masking.

It is imported inside training processes, so it imports nothing else and runs on Python 3.8.
"""
