"""How the steps of several optimizers add up to updates."""

import pytest

from mldiag.probe.hooks.updates import UpdateCounter


@pytest.mark.parametrize(
    ("order", "ends"),
    [
        ("aaa", "111"),
        ("ababab", "010101"),
        ("abcabc", "001001"),
        ("aabaaab", "0201110"),  # b is waited for once, and then no more
        ("aaabbb", "021021"),
        ("aa+bbbb", "11021"),
        ("aa+babab", "110101"),
    ],
)
def test_an_update_ends_with_the_last_optimizer_that_takes_part(order, ends):
    updates, over = UpdateCounter(), []
    for key in sorted(set(order) - {"+"} - set(order.partition("+")[2][:1])):
        updates.created(ord(key))
    keys = iter(order)
    for key in keys:
        if key == "+":
            updates.created(ord(next(keys)))
        else:
            over.append(str(updates.stepped(ord(key))))
    assert "".join(over) == ends
