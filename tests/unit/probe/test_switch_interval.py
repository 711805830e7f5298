"""The job gets its own switch interval back."""

import subprocess
import sys

import pytest

START = """
import os, sys
from mldiag.probe.switch_interval import in_effect, restore, shorten
sys.setswitchinterval(0.008)
def show(): print(round(in_effect(), 5), round(sys.getswitchinterval(), 5), flush=True)
shorten("one")
"""


@pytest.mark.parametrize(
    ("code", "shown"),
    [
        ("shorten('other'); restore('one'); show(); restore('other')", "0.0002 0.008 0.008 0.008"),
        ("sys.setswitchinterval(0.02); restore('one')", "0.02 0.02"),
        ("sys.setswitchinterval(0.02); shorten('other'); restore('one'); restore('other')", "0.02 0.02"),
        ("restore('one'); sys.setswitchinterval(1e-4); shorten('one'); restore('one')", "0.0001 0.0001"),
        (
            "old = sys.getswitchinterval(); sys.setswitchinterval(0.02); restore('one'); shorten('one');"
            "sys.setswitchinterval(old); restore('one')",
            "0.008 0.008",
        ),
        ("os.fork() and os.wait()", "0.008 0.008 0.0002 0.008"),
    ],
    ids=[
        "after the last holder",
        "that it set meanwhile",
        "that it set between two",
        "a short one",
        "that it saved meanwhile",
        "in a fork",
    ],
)
def test_the_interval_is_restored(code, shown):
    printed = subprocess.check_output([sys.executable, "-c", f"{START}{code}\nshow()"], text=True)
    assert printed.split() == shown.split()


def test_a_pickle_of_the_function_loads_without_mldiag():
    code = f"{START}import pickle; sys.stdout.buffer.write(pickle.dumps(sys.getswitchinterval))"
    assert b"mldiag" not in subprocess.check_output([sys.executable, "-c", code])
