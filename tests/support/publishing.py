"""The real publisher, with a destination that only collects what it is sent."""

from mldiag.publish.destination import Destination
from mldiag.publish.publisher import Publisher


class CollectingDestination(Destination):
    title = "collected"
    points_per_chunk = points_per_request = 10_000

    def __init__(self):
        self.sent = []

    def url(self, status):
        return f"https://collected.test/{status.run_id}"

    def add_points(self, status, points):
        self.sent += [(status.attempt, point) for point in points]


class _CollectingPublisher(Publisher):
    def points(self, attempt, name):
        return [
            (p.step, p.value)
            for sent_for, p in self.destinations[0].sent
            if (sent_for, p.name) == (attempt, name)
        ]


def collecting_publisher(settings):
    publisher = _CollectingPublisher(settings)
    publisher.destinations = [CollectingDestination()]
    return publisher
