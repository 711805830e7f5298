"""Reads a stored run's event files, and the pages of its log."""

import struct

import mldiag
from mldiag.logs import Explorer, Filter


def scalars(folder):
    """Each tag's steps and values in a folder's event files, in the order in which TensorBoard reads them."""
    from tensorboard.compat.proto.event_pb2 import Event

    found = {}
    for path in sorted(folder.glob("events.out.*")):
        data, at = path.read_bytes(), 0
        while at < len(data):
            (size,) = struct.unpack_from("<Q", data, at)
            event, at = Event.FromString(data[at + 12 : at + 12 + size]), at + 16 + size
            for value in event.summary.value:
                found.setdefault(value.tag, []).append((event.step, value.simple_value))
    return found


def explore(store, cache=None, **fields):
    return Explorer(mldiag.open_store(store).run("r"), None, Filter(**fields), cache)


def paged(explorer, cursor, backward, **options):
    """The texts of all entries from a cursor on, read page by page, and the last cursor."""
    found, more = [], True
    while more:
        page = explorer.page(cursor, backward, **options)
        new = [entry.text for entry in page.entries]
        found = new + found if backward else found + new
        cursor, more = page.before if backward else page.after, page.more
    return found, cursor
