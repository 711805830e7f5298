"""Classifies made-up samples of small scripts, for the cases that real loops seldom show."""

import random
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mldiag.analysis.samples.accumulator import Accumulator
from mldiag.analysis.samples.libraries import package_of
from mldiag.analysis.samples.stacks import Stacks
from mldiag.analysis.samples.values import Classified
from mldiag.analysis.samples.windows import WindowReader
from mldiag.model.stack_samples import Frame
from mldiag.probe.sampling.training import Sample

SITE = "/venv/lib/python3.11/site-packages"
FORWARD = (f"{SITE}/torch/nn/modules/module.py", 1, "_call_impl")
UPDATE = (f"{SITE}/mldiag/probe/hooks/torch_optimizers.py", 1, "stepped")
SCRIPT = """\
    def train_and_evaluate():
        for step in range(100):
            x = prepare(step)
            loss = model(x.cuda())
            loss.backward()
            optimizer.step()
            total += loss.item()
            report(loss)
            if step % 10 == 0:
                for batch in held_out:
                    model(batch)
"""


def classify(file, line, *inner, device=None, queued=False, state="running", is_late=False):
    """Returns the one sample at this line, which follows samples of the forward pass and the evaluation."""
    table = [(str(file), number, "train_and_evaluate") for number in (6, 4, 11, line)] + [
        UPDATE,
        FORWARD,
        *inner,
    ]
    stacks = [[1, 5], [2, 5], [3, *range(6, len(table))]]
    spans = [(5, [Sample(stack, 0.01, state, device, queued, None, None, [], is_late)]) for stack in stacks]
    facts = {"kind": "samples", "world": 1, "framework": "torch", "device": None if device is None else "gpu"}
    window = WindowReader().read({**facts, "frames": table, "spans": spans, "loop": [0, 4], "jitted": []})
    return window.spans[-1][1][0]


@pytest.fixture(params=["project", "site-packages/trainer"])
def script(tmp_path, request):
    """The user's script, also as an installed package."""
    (tmp_path / request.param).mkdir(parents=True)
    (tmp_path / request.param / "train.py").write_text(textwrap.dedent(SCRIPT))
    return tmp_path / request.param / "train.py"


@pytest.mark.parametrize(
    ("line", "device", "queued", "part", "is_hidden"),
    [
        (3, None, False, "input", False),
        (8, None, False, "python", False),
        (10, None, False, "evaluation", False),
        (3, "", False, "input", False),
        (3, "backward", True, "backward", True),
        (8, "compute", False, "compute", True),
        (7, "backward", True, "backward", False),
        (7, "", False, "sync", False),
        (4, "", False, "copies", False),
        (5, "", False, "launch", False),
        (11, "compute", False, "evaluation", False),
        (11, "backward", True, "backward", False),
    ],
)
def test_the_part_of_a_line_by_what_the_device_does(script, line, device, queued, part, is_hidden):
    found = classify(script, line, device=device, queued=queued)
    assert (found.part, found.is_hidden, found.frames[found.blamed].line) == (part, is_hidden, line)


@pytest.mark.parametrize(
    ("function", "state", "part"),
    [
        ("load_batch", "running", "input"),
        ("train_on_batch", "running", "compute"),
        ("report", "running", "compute"),
        ("report", "python", "python"),
    ],
)
def test_without_the_source_only_a_name_or_plain_python_is_a_waste(tmp_path, function, state, part):
    file = tmp_path / "gone.py"
    assert classify(file, 3, (str(file), 30, function), state=state).part == part


def test_a_library_is_recognized_wherever_pip_has_installed_it(tmp_path):
    for folder in ("libs/tracker/inner", "libs/tracker-1.0.dist-info", "mldiag/own"):
        (tmp_path / folder).mkdir(parents=True)
    for folder in ("libs/tracker", "libs/tracker/inner", "mldiag/own"):
        (tmp_path / folder / "__init__.py").touch()
    assert package_of(f"{tmp_path}/libs/tracker/inner/log.py") == "tracker"
    assert package_of(f"{tmp_path}/mldiag/own/train.py") is None


@settings(max_examples=20)
@given(st.integers(), st.integers(1, 600))
def test_a_flame_graph_keeps_all_the_time_in_a_bounded_number_of_stacks(seed, count):
    draw, stacks = random.Random(seed), Stacks(0, "training")
    for _ in range(count):
        frames = tuple(Frame("a.py", draw.randrange(9), "f", False) for _ in range(draw.randrange(1, 7)))
        stacks.add(Classified(frames, 0, 0.5, "python", "python"))
    stored = stacks.to_store(str)
    assert len(stored.stacks) <= 200 and sum(each.seconds for each in stored.stacks) == count / 2


def test_a_late_sample_belongs_to_the_statement_before_the_call_that_it_shows(script):
    found = classify(script, 4, (str(script), 40, "begun"), state="python", is_late=True)
    assert (found.part, found.frames[found.blamed].line) == ("input", 3)


@pytest.mark.parametrize(("device", "found"), [("cpu", [("python", 0.0, 2.0)]), ("gpu", [])])
def test_hidden_work_is_kept_by_function_only_on_a_cpu(script, device, found):
    accumulator, sample = Accumulator(0), classify(script, 8, device="compute")._replace(seconds=1.0)
    accumulator.device = device
    for _ in range(2):
        accumulator.add_steps(1, [sample])
    assert [(each.part, each.seconds, each.hidden) for each in accumulator.rank_time(str).hotspots] == found


@pytest.mark.parametrize(("state", "part"), [("asleep", "python"), ("running", "forward")])
def test_a_sleep_on_the_line_that_runs_the_model_is_not_the_model(tmp_path, state, part):
    script = tmp_path / "train.py"
    script.write_text(textwrap.dedent(SCRIPT).replace("loss = model(x.cuda())", "sleep(1); loss = model(x)"))
    assert classify(script, 4, state=state).part == part
