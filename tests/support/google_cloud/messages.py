"""Errors, messages and pages in the form that Google's APIs give them."""

import datetime
import json

_STATUS = {400: "INVALID_ARGUMENT", 403: "PERMISSION_DENIED", 404: "NOT_FOUND", 409: "ALREADY_EXISTS"}
_STATUS |= {429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}


class ApiError(Exception):
    """An error response."""

    def __init__(self, status, message):
        self.status = status
        self.body = {"error": {"code": status, "message": message, "status": _STATUS[status]}}


def checked(kind, body):
    """Raises for a field that the message type does not have, or a value that it cannot hold."""
    return json.loads(kind.to_json(kind.from_json(json.dumps(body)), use_integers_for_enums=False))


def now():
    return datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def page(key, items, token, size):
    """The first page is empty, as that of a search which took too long is."""
    if not token:
        return {"nextPageToken": "0"} if items else {}
    end = int(token) + size
    return {key: items[int(token) : end], **({"nextPageToken": str(end)} if items[end:] else {})}
