"""Which run and attempt an address asks for."""

from __future__ import annotations

import re
from dataclasses import dataclass

from fastapi import Request

from mldiag.console.rendering import Notice
from mldiag.model.errors import StoreError
from mldiag.model.links import from_url_segment, url_segment
from mldiag.settings import Settings
from mldiag.viewers.located import LocatedAttempt, LocatedRun


@dataclass(frozen=True)
class Choice:
    run_id: str
    try_number: int | None = None
    attempt_id: str | None = None

    @classmethod
    def of(cls, request: Request) -> Choice:
        number, attempt = request.query_params.get("try"), request.query_params.get("attempt")
        if number and not re.fullmatch(r"[0-9]{1,9}", number):
            raise Notice("The address is wrong", f"A try is a number such as 1, not {number!r}.", status=400)
        run_id = from_url_segment(request.path_params["run"])
        return cls(run_id, int(number or 0) or None, from_url_segment(attempt) if attempt else None)

    @property
    def names_an_attempt(self) -> bool:
        return self.try_number is not None or self.attempt_id is not None

    def attempt_in(self, run: LocatedRun, settings: Settings) -> LocatedAttempt:
        """Raises a Notice that waits, if it has not started."""
        attempt = run.choose(self.try_number, self.attempt_id)
        if attempt:
            return attempt
        if run.refusal:
            raise StoreError(run.refusal)
        refresh = 2 if settings.store_is_local else 10
        if not run.attempts:
            raise Notice(
                "Waiting for the run to start",
                f"Run {self.run_id} is not in {settings.store} yet. This page opens it as soon as it is.",
                refresh=refresh,
                details=(
                    "If the task has run already, it stored its run elsewhere, or ended before it began one.",
                ),
            )
        wanted = f"try {self.try_number}" if self.try_number else f"attempt {self.attempt_id}"
        raise Notice(
            f"Waiting for {wanted} to start",
            f"{run.attempts[-1].run.name} has no {wanted} yet. This page opens it as soon as it has.",
            refresh=refresh,
            details=tuple(f"{each.title}: {each.attempt.state}" for each in run.attempts),
            run_page=f"runs/{url_segment(run.id)}",
        )


def page_of(attempt: LocatedAttempt) -> str:
    """Relative to the console's root."""
    return f"runs/{url_segment(attempt.run.id)}?attempt={url_segment(attempt.attempt.id)}"
