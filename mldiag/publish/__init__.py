"""Copies runs from the store to other services, for the agent, the console and the command line alike."""
