"""Says why a run is slow. ``rules`` has a file for each kind of finding, and ``explanation`` applies them."""
