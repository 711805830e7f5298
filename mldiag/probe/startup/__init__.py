"""What the job's interpreters run as they start. ``agent.spool`` links it into their path."""
