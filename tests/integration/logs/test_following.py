"""``mldiag logs --follow``, beside a job that is still writing."""

import json

from tests.support.stored import Writer
from tests.support.user import MLDIAG


def test_following_prints_each_line_once_and_ends_with_the_attempt(user):
    job = Writer(user.store, "r").print("old\nrecent\n")
    follower = user.start([MLDIAG, "logs", "r", "--follow", "--tail", "1", "--json"])
    assert json.loads(follower.stdout.readline())["text"] == "recent"
    job.print("new\n", after=1).end()
    assert [json.loads(line)["text"] for line in follower.stdout] == ["new"]
    assert follower.wait(60) == 0
