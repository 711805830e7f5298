"""File access on local disks and object stores, and its credentials."""
