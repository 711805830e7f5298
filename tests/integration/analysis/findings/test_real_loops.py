"""Real loops in each framework, with and without a planted waste. Each is a child run of one job."""

import functools
from pathlib import Path

import pytest

import mldiag
from mldiag.viewers.ports import free_port
from tests.support.slow_loops import LOOPS
from tests.support.user import User, two_ranks, warnings_in

_RUNNER = """
    import runpy
    for name, file in {!r}:
        with mldiag.run(name=name):
            runpy.run_path(file)
"""


@pytest.fixture(scope="module")
def runs_of(tmp_path_factory):
    @functools.cache
    def run_all(framework):
        with User(tmp_path_factory.mktemp(framework)) as user:
            files = [(name, f"{name} loop.py") for name, loop in LOOPS.items() if loop.framework == framework]
            for name, file in files:
                (user.folder / file).write_text(LOOPS[name].source)
            done = user.run(user.script(_RUNNER.format(files)), timeout=400)
            assert warnings_in(done.stderr) == []
            return {run.name: run for run in user.runs()}

    return run_all


def _cases(are_healthy):
    chosen = {name: loop for name, loop in LOOPS.items() if (loop.kind is None) == are_healthy}
    return [
        pytest.param(n, marks=pytest.mark.xdist_group(f"{loop.framework} loops"))
        for n, loop in chosen.items()
    ]


@pytest.mark.parametrize("name", _cases(are_healthy=True))
def test_a_healthy_loop_is_measured_and_has_no_finding(runs_of, name):
    found = mldiag.explain(runs_of(LOOPS[name].framework)[name])
    assert (found.source, found.findings) == ("samples", [])


@pytest.mark.parametrize("name", _cases(are_healthy=False))
def test_the_plant_comes_first_with_its_function_and_line(runs_of, name):
    loop = LOOPS[name]
    first = mldiag.explain(runs_of(loop.framework)[name]).findings[0]
    assert (first.kind, first.where.function, first.rank) == (loop.kind, loop.function, None)
    assert Path(first.where.file).read_text().splitlines()[first.where.line - 1].endswith("# slow")


@pytest.mark.xdist_group("torch loops")
def test_the_parts_are_series_that_stay_out_of_the_last_metrics(runs_of):
    run = runs_of("torch")["torch"]
    for part in ("forward", "backward"):
        assert max(run.series(f"step_parts/{part}").values) > 0
    assert not [name for name in run.last_metrics if name.startswith("step_parts/")]


RANKS = """
    import torch, torch.distributed as dist
    dist.init_process_group("gloo")
    class Rows(torch.utils.data.Dataset):
        def __len__(self): return 16
        def __getitem__(self, index):
            time.sleep(0.15 * dist.get_rank())
            return torch.randn(64)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(64, 64))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for batch in torch.utils.data.DataLoader(Rows()):
        model(batch).square().mean().backward()
        optimizer.step()
    dist.destroy_process_group()
"""


def test_a_rank_that_waits_for_anothers_loader_is_not_told_about_communication(user):
    done = user.run(two_ranks(user.script(RANKS)[1]))
    found = user.json("explain", "latest")
    (finding,) = found["findings"]
    assert (finding["kind"], finding["rank"], finding["where"]["function"]) == ("input", 1, "__getitem__")
    assert [max(each["step"], key=each["step"].get) for each in found["ranks"]] == ["communication", "input"]
    assert done.stderr.splitlines()[-1].startswith(f"mldiag: {finding['summary']} The loader has no workers")
    assert user.latest().series("step_parts/input", rank=1).values[0] > 0.1


def test_the_log_of_one_host_names_the_slow_rank_on_another(user):
    script = user.script(RANKS.replace("return 16", "return 40"))
    group = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    shared = ("--run-id", "r", "--attempt", "1")
    jobs = [
        user.start(user.wrapped(script, *shared, "--host", f"host-{rank}"), env={**group, "RANK": rank})
        for rank in "01"
    ]
    logs = [job.communicate(timeout=120)[1] for job in jobs]
    for log in logs:
        assert "waits for input, in __getitem__ (train.py:10), on rank 1." in log.splitlines()[-1]
