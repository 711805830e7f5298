"""Reads numbers from accelerators without making the training loop wait. Each kind of device has a file."""

from typing import Callable, Sequence

# Waits until the numbers are computed, and returns them. It is called on the waiter's thread.
Fetch = Callable[[], Sequence[float]]
