"""What runs where a pipeline is compiled. Nothing that runs in a step imports from here."""
