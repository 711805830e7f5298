"""Tells from the order in which optimizers step where one update of the model ends."""

from __future__ import annotations


class Updates:
    """An update is a round in which each optimizer steps once at most. Optimizers are known by a key.

    A round is over as soon as those that stepped in every round so far have stepped, so that a capture
    ends after the last of them. One that steps now and then joins the round before it.
    """

    def __init__(self) -> None:
        self._regulars: set[int] = set()
        self._awaited: set[int] = set()
        self._stepped: set[int] = set()  # in this round, which lasts until one of them steps again
        self._created: set[int] = set()  # since the last step
        self._unused: set[int] = set()
        self._newcomer: int | None = None
        self._counted = True

    def created(self, key: int) -> None:
        self._regulars.add(key)
        self._created.add(key)
        self._unused.add(key)

    def forget(self, key: int) -> None:
        """It is gone, or it steps only as a part of another."""
        for keys in (self._regulars, self._awaited, self._created, self._unused):
            keys.discard(key)

    def stepped(self, key: int) -> int:
        """The number of updates that are now known to be over."""
        over, newcomer, self._newcomer = 0, self._newcomer, None
        if key in self._stepped or (key in self._created and self._counted) or not self._stepped:
            over += not self._counted
            self._regulars -= self._awaited
            if key == newcomer:  # twice in a row: it has taken over, and its first step was an update too
                over += 1
                self._regulars.clear()
            self._regulars.add(key)
            self._awaited, self._stepped, self._counted = set(self._regulars), set(), False
        elif self._counted and key in self._unused:
            self._newcomer = key
        self._created.clear()
        self._unused.discard(key)
        self._awaited.discard(key)
        self._stepped.add(key)
        if not self._awaited and not self._counted:
            self._counted = True
            over += 1
        return over


class ParameterGroups:
    """Tells when an optimizer that steps its groups one by one, as under ZeRO, has done them all."""

    def __init__(self) -> None:
        self.count = 0  # of its groups that have parameters
        self._stepped: set[int] = set()

    def stepped(self, groups: list[int]) -> int:
        """``groups`` are keys of those that took part. Returns the number of whole steps that have ended."""
        ended = 0
        if not self._stepped.isdisjoint(groups):  # the others are gone
            ended, self.count, self._stepped = 1, len(self._stepped), set()
        self._stepped.update(groups)
        if len(self._stepped) >= self.count or not groups:
            ended, self._stepped = ended + 1, set()
        return ended
