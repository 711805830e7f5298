"""The format of an instance's record in the state folder."""

import json

from mldiag.viewers.instance import DetachedProcess, Instance, InstanceSubject, decode, encode


def test_a_record_keeps_its_stored_keys_and_a_damaged_one_is_ignored():
    instance = Instance("i", "tensorboard", InstanceSubject("run", "r", "r"), "/s", "ada", "/c", 60, 0, 0, 0)
    instance.supervisor, instance.server = DetachedProcess(1, "a", 80), DetachedProcess(2, "b", 81)
    stored = json.loads(data := encode(instance))
    assert (stored["keeper"]["pid"], stored["door"]["pid"]) == (1, 2)
    assert decode(data) == instance
    assert decode(data[:-1]) is None
