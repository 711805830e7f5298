"""Sends alerts to a webhook, from threads of their own. No message names its address, which is a secret."""

from __future__ import annotations

import collections
import dataclasses
import html
import queue
import random
import threading
import time
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from mldiag.job import Job
from mldiag.model import jsontext
from mldiag.store.formats.records import Event

_TRIES = 3
_SECONDS_FOR_A_TRY = 10.0
_LONGEST_PAUSE = 60.0
_SECONDS_FOR_A_CLAIM = 2.0
_MOST_OF_A_KIND = 5
_HEAD_START = 10.0  # of rank 0's host, whose alert speaks for all
_SLACK_HOSTS = ("hooks.slack.com", "hooks.slack-gov.com")


class Webhook:
    """``claim`` tells whether an alert is this host's to send."""

    def __init__(self, job: Job, claim: Callable[[str], bool], warn: Callable[[str], None]) -> None:
        self.url: str | None = None
        self._job, self._claim, self._warn = job, claim, warn
        self._counts: collections.Counter[str] = collections.Counter()
        self._threads: list[threading.Thread] = []
        self._ending = threading.Event()

    def send(self, event: Event, leads: bool, alone: bool) -> None:
        self._counts[event.kind] += 1
        if self.url and self._counts[event.kind] <= _MOST_OF_A_KIND:
            name = None if alone else f"{event.kind}-{self._counts[event.kind]}"
            self._threads.append(
                threading.Thread(target=self._deliver, args=(event, name, leads), daemon=True)
            )
            self._threads[-1].start()

    def finish(self, seconds: float) -> None:
        self._ending.set()
        deadline = time.monotonic() + seconds
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))
        if any(thread.is_alive() for thread in self._threads):
            self._warn("the webhook had not taken an alert when the job ended")

    def _deliver(self, event: Event, name: str | None, leads: bool) -> None:
        if not leads and self._ending.wait(_HEAD_START * random.uniform(1, 3)):
            time.sleep(random.uniform(0.5, 2))
        if name is None or self._claims_in_time(name):
            for tried in range(1, _TRIES + 1):
                problem, pause = self._post(self._body(event))
                if problem is None:
                    return
                if pause is None or tried == _TRIES:
                    break
                time.sleep(min(_LONGEST_PAUSE, pause or tried))
            self._warn(f"the webhook did not take an alert: {problem}")

    def _claims_in_time(self, name: str) -> bool:
        answer: queue.SimpleQueue[bool] = queue.SimpleQueue()
        threading.Thread(target=lambda: answer.put(self._claim(name)), daemon=True).start()
        try:
            return answer.get(timeout=_SECONDS_FOR_A_CLAIM)
        except queue.Empty:
            return True

    def _body(self, event: Event) -> dict[str, Any]:
        job, chosen = self._job, self._job.settings.webhook_format
        link = job.links.diagnostics if job.settings.console_url else None
        text = f"{job.name} on {job.host}: {event.kind.replace('_', ' ')}: {event.message}"
        if chosen == "slack" or (chosen == "auto" and urlsplit(self.url or "").hostname in _SLACK_HOSTS):
            # Slack reads &, < and > as markup, in which a name could ping a whole channel.
            opening = f"<{html.escape(link, quote=False)}|Open the run>" if link else f"Run {job.run_id}"
            return {"text": f"{html.escape(text, quote=False)}\n{opening}", "mrkdwn": False}
        about = {
            "run_id": job.run_id,
            "name": job.name,
            "attempt": job.attempt,
            "host": job.host,
            "url": link,
        }
        return {**dataclasses.asdict(event), **about, "text": text}

    def _post(self, body: dict[str, Any]) -> tuple[str | None, float | None]:
        """What went wrong, and a pause if it is safe to try again."""
        import http.client
        import urllib.error
        import urllib.request

        class StayHere(urllib.request.HTTPRedirectHandler):  # a redirect would turn it into a GET
            def redirect_request(self, *_: object, **__: object) -> None:
                return None

        try:
            headers = {"Content-Type": "application/json", "User-Agent": "mldiag"}
            request = urllib.request.Request(self.url or "", jsontext.dumps(body).encode(), headers)
            urllib.request.build_opener(StayHere).open(request, timeout=_SECONDS_FOR_A_TRY).close()
        except urllib.error.HTTPError as error:
            after = error.headers.get("Retry-After", "")
            again = error.code == 429 or error.code >= 500
            return f"it answered {error.code}", (
                float(after) if after.isdecimal() else 0.0
            ) if again else None
        except urllib.error.URLError as error:  # raised only before the request is sent whole
            return type(error.reason).__name__, 0.0
        except (OSError, ValueError, http.client.HTTPException) as error:
            return type(error).__name__, None
        return None, None
