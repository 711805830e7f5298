"""Samples the job's stacks at a low rate, all the time. The agent works out what the samples show."""
