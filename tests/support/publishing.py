"""The real publisher, with a destination that only collects what it is sent."""

from mldiag.publish.destination import Destination
from mldiag.publish.publisher import Publisher


class _Collected(Destination):
    title = "collected"
    points_of_a_chunk = points_of_a_request = 10_000

    def __init__(self):
        self.sent = []

    def add_points(self, status, points):
        self.sent += [(status.attempt, point) for point in points]


class _CollectingPublisher(Publisher):
    def points(self, attempt, name):
        return [(p.step, p.value) for own, p in self.destinations[0].sent if (own, p.name) == (attempt, name)]


def collecting_publisher(settings):
    publisher = _CollectingPublisher(settings)
    publisher.destinations = [_Collected()]
    return publisher
