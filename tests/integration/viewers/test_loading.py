"""An instance's TensorBoard serves what stock TensorBoard, with its data server, serves of the same files."""

import contextlib
import random
import sys

import httpx
import numpy
import pytest
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.plugins.hparams import summary_v2 as hparams
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.util.tensor_util import make_tensor_proto

from benchmarks.viewers import STOCK_TENSORBOARD
from mldiag.store.formats.tfevents import masked_crc
from mldiag.viewers.ports import free_port
from mldiag.viewers.process import ViewerProcess
from mldiag.viewers.servers import SECRET_HEADER
from mldiag.viewers.servers.accumulator import FastAccumulator
from mldiag.viewers.tensorboard import TENSORBOARD
from tests.support.servers import serve
from tests.support.user import wait_for


def scalar(tag, step, value):
    return Event(step=step, wall_time=step + 1, summary=Summary(value=[{"tag": tag, "simple_value": value}]))


def tensor(tag, step, value, first):
    """As TensorFlow writes it. Only a tag's first value need name its plugin."""
    metadata = SummaryMetadata(plugin_data={"plugin_name": "scalars"}) if first else None
    values = [{"tag": tag, "tensor": make_tensor_proto(numpy.float32(value)), "metadata": metadata}]
    return Event(step=step, wall_time=step + 1, summary=Summary(value=values))


def write(path, events):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("ab") as file:
        for event in events:
            payload = event if isinstance(event, bytes) else event.SerializeToString()
            length = len(payload).to_bytes(8, "little")
            file.write(length + masked_crc(length) + payload + masked_crc(payload))


def test_restarts_files_and_kinds_of_summary_read_as_in_stock_tensorboard(user):
    pytest.importorskip("tensorboard_data_server")
    chance, logs = random.Random(0), user.folder / "logs"
    for run in range(8):
        step, events = 0, [Event(wall_time=1, file_version="brain.Event:2"), tensor("keras", 0, 1, True)]
        for _ in range(150):
            step = chance.randrange(step + 1) if chance.random() < 0.03 else step + chance.randrange(3)
            value = chance.choice([chance.random(), chance.random(), float("nan"), float("inf")])
            events += [scalar(chance.choice("ab"), step, value), tensor("keras", step, value, False)]
        for at, text in [(1, "kept"), (5, "replaced"), (3, "again")]:
            events.append(Event(step=at, wall_time=1, summary=text_pb("note", text)))
        events += [Event(wall_time=1, summary=hparams.hparams_pb({"lr": run}, start_time_secs=1))]
        write(logs / f"run-{run}/events.out.tfevents.1.a", events[:100])
        write(logs / f"run-{run}/events.out.tfevents.2.a", [*events[100:], scalar("end", 1, 1)])
    paths = [f"scalars/scalars?run=run-{run}&tag={tag}" for run in range(8) for tag in ("a", "b", "keras")]
    paths += ["scalars/tags", "text/tags", "text/text?run=run-0&tag=note", "hparams/experiment?request={}"]

    def answers(port, headers):
        with httpx.Client(
            base_url=f"http://127.0.0.1:{port}/data/plugin/", headers=headers, timeout=60
        ) as web:
            wait_for(lambda: sum("end" in tags for tags in web.get("scalars/tags").json().values()) == 8)
            found = {path: web.get(path).raise_for_status().json(parse_constant=str) for path in paths}
        found["scalars/tags"] = {run: sorted(tags) for run, tags in found["scalars/tags"].items()}
        return found

    private, stock = free_port(), free_port()
    with contextlib.ExitStack() as stack:
        viewer = ViewerProcess(
            user.folder / "viewer", "TensorBoard", TENSORBOARD.arguments(logs, private), private
        )
        stack.callback(viewer.stop)
        flags = (f"--logdir={logs}", "--host=127.0.0.1", f"--port={stock}", "--load_fast=true")
        serve(user, "stock", sys.executable, "-c", STOCK_TENSORBOARD, *flags, port=stock)
        viewer.wait_until_ready(lambda ask: True)
        assert answers(private, {SECRET_HEADER: viewer.secret}) == answers(stock, {})


@pytest.fixture
def accumulator(tmp_path):
    return FastAccumulator(str(tmp_path))


def steps_of(accumulator):
    return [point.step for point in accumulator.Reload().Tensors("loss")]


def test_a_long_curve_is_sampled_evenly_and_a_restart_replaces_it_whole(tmp_path, accumulator):
    path = tmp_path / "events.out.tfevents.1"
    write(path, [scalar("loss", step // 2, 1) for step in range(12_000)])  # each step twice
    steps = steps_of(accumulator)
    assert steps == sorted(set(steps)) and steps[-1] == 5999 and 1000 <= len(steps) <= 2500
    assert 0.4 < sum(step < 3000 for step in steps) / len(steps) < 0.6
    write(path, [scalar("loss", step, 2) for step in range(50)])
    assert steps_of(accumulator) == list(range(50))


def test_half_a_record_waits_for_its_rest_and_a_damaged_one_is_skipped(tmp_path, accumulator):
    path = tmp_path / "events.out.tfevents.1"
    write(path, [scalar("loss", 0, 1), b"\xff\xff", tensor("loss", 1, [1, 2], False), scalar("loss", 2, 1)])
    whole = path.read_bytes()
    path.write_bytes(whole[:-9])
    assert steps_of(accumulator) == [0]
    path.write_bytes(whole)
    assert steps_of(accumulator) == [0, 2]


def test_the_points_of_a_replaced_file_go_once_its_successor_is_there(tmp_path, accumulator):
    write(tmp_path / "events.out.tfevents.1", [scalar("loss", step, 1) for step in (0, 8)])
    assert steps_of(accumulator) == [0, 8]
    (tmp_path / "events.out.tfevents.1").unlink()
    assert steps_of(accumulator) == [0, 8]
    write(tmp_path / "events.out.tfevents.2", [scalar("loss", step, 1) for step in (7, 8)])
    assert steps_of(accumulator) == [7, 8]
