"""Works out from a job's stack samples which part of a step each belongs to, and adds them up."""
