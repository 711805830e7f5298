"""Runs work that may hang, such as any call to a store, on daemon threads."""

from __future__ import annotations

import threading
from typing import Callable, Sequence, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

AT_ONCE = 16  # requests to an object store


def at_most(seconds: float, work: Callable[[], Result]) -> Result:
    """Return or raise what ``work`` does. On TimeoutError its thread is abandoned, and delays no exit."""
    results: list[Result] = []
    errors: list[Exception] = []

    def attempt() -> None:
        try:
            results.append(work())
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    thread.join(max(0.0, seconds))
    if results:
        return results[0]
    raise errors[0] if errors else TimeoutError(f"no answer in {seconds:.3g} s")


def each_of(work: Callable[[Item], Result], items: Sequence[Item], at_once: bool = True) -> list[Result]:
    """Map ``work`` over items in parallel. An executor would block the exit if a store hung."""
    if not at_once or len(items) < 2:
        return [work(item) for item in items]
    left, results, errors = iter(list(enumerate(items))), {}, []

    def drain() -> None:
        try:
            for position, item in left:
                results[position] = work(item)
        except Exception as error:
            errors.append(error)

    threads = [threading.Thread(target=drain, daemon=True) for _ in items[:AT_ONCE]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
    return [results[position] for position in range(len(items))]
