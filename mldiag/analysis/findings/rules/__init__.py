"""One file for each kind of finding, named for it. Each has a pure function ``find(measurements)``."""
