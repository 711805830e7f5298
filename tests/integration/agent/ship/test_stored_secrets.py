"""No stored file holds a secret, and stock TensorBoard still reads the masked ones."""

import struct
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.compat.proto import event_pb2
from tensorboard.plugins.hparams import api_pb2, metadata, summary_v2
from tensorboard.plugins.text.summary_v2 import text_pb

from mldiag.store.formats import chunk, records
from mldiag.store.formats.event_masking import masked_events
from mldiag.store.formats.tfevents import masked_crc


@pytest.fixture(autouse=True)
def no_masking_at_reading(monkeypatch):
    """So that what the tests read is what was written."""
    for module in (chunk, records):
        monkeypatch.setattr(module, "FIRST_FULLY_MASKED_FORMAT", 0)


def as_tensorboard_reads(run):
    """The texts by tag, and all hyperparameters, of the script's own event files."""
    texts, hparams = {}, {}
    for folder in {file.parent for file in Path(run.tensorboard_dir).glob("*/summaries-*/**/*tfevents*")}:
        events = EventAccumulator(str(folder)).Reload()
        for tag in events.Tags()["tensors"]:
            plugin = events.SummaryMetadata(tag).plugin_data
            if plugin.plugin_name == "text":
                texts[tag.partition("/")[0]] = list(events.Tensors(tag)[0].tensor_proto.string_val)
            elif tag == metadata.SESSION_START_INFO_TAG:
                given = metadata.parse_session_start_info_plugin_data(plugin.content).hparams
                hparams |= {name: getattr(value, value.WhichOneof("kind")) for name, value in given.items()}
    return texts, hparams


def test_text_and_hyperparameters_of_pytorch_tensorboardx_and_lightning(user):
    script = user.script("""
        sys.modules["tensorflow"] = None  # TensorBoard would spend seconds on importing it
        import lightning, tensorboardX, torch
        from torch.utils import tensorboard
        for name, package in (("x", tensorboardX), ("torch", tensorboard)):
            with package.SummaryWriter(f"tb/{name}") as writer:
                writer.add_text(name, " ".join(sys.argv[1:]) + " " + os.environ["DB_PASSWORD"])
                given = {f"{name}_password": "MadeUp3", f"{name}_passcode": 987654, "lr": 0.5}
                writer.add_hparams(given, {"m": 0})
                writer.add_scalar("loss/" + os.environ["DB_PASSWORD"], 2, 1)

        class Model(lightning.LightningModule):
            def __init__(self, token, credentials, width):
                super().__init__()
                self.save_hyperparameters()
                self.layer = torch.nn.Linear(width, 1)
            def training_step(self, batch):
                return self.layer(batch).sum()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)

        model = Model("MadeUp4", {"db": "MadeUp5"}, 2)
        logger = lightning.pytorch.loggers.TensorBoardLogger("tb")
        lightning.Trainer(max_steps=1, logger=logger, enable_checkpointing=False).fit(model, torch.ones(1, 2))
    """)
    user.run([*script, "--api-key", "MadeUpFlag1"], env={"DB_PASSWORD": "MadeUpVariable2"})
    texts, hparams = as_tensorboard_reads(user.latest())
    assert texts == {"x": [b"--api-key *** ***"], "torch": [b"--api-key *** ***"]}
    masked = ["x_password", "x_passcode", "torch_password", "torch_passcode", "token", "credentials/db"]
    assert hparams == {**dict.fromkeys(masked, "***"), "lr": 0.5, "width": 2}
    assert "loss/***" in user.latest().metric_names()
    assert b"MadeUp" not in user.stored_bytes()


def test_text_tables_and_hyperparameters_of_tensorflow(user):
    script = user.script("""
        import tensorflow as tf
        from tensorboard.plugins.hparams import api as hp
        with tf.summary.create_file_writer("tb").as_default():
            tf.summary.text("pairs", [["lr", "0.1"], ["api_key", "MadeUp1"], ["zone", "a"]], 0)
            tf.summary.text("rows", [["user", "password", "zone"], ["bob", "MadeUp2", "a"]], 0)
            tf.summary.image("picture", tf.ones((1, 2, 2, 3)), 0)
            hp.hparams_config([hp.HParam("hub_token", hp.Discrete(["MadeUp3"]))], [])
            hp.hparams({"hub_token": "MadeUp3", "layers": 2})
    """)
    user.run(script)
    texts, hparams = as_tensorboard_reads(user.latest())
    assert texts == {
        "pairs": [b"lr", b"0.1", b"api_key", b"***", b"zone", b"a"],
        "rows": [b"user", b"password", b"zone", b"bob", b"***", b"a"],
    }
    assert hparams == {"hub_token": "***", "layers": 2}
    stored = user.stored_bytes()
    assert b"MadeUp" not in stored and b"\x89PNG" in stored


def test_sync_delivers_summaries_masked_though_it_does_not_know_the_secret(user):
    user.store.write_text("not a folder")
    script = user.script("""
        sys.modules["torch"] = None
        from tensorboardX import SummaryWriter
        with SummaryWriter("tb") as writer:
            writer.add_text("note", "using " + os.environ["MY_TOKEN"])
        metrics.record({"from/" + os.environ["MY_TOKEN"]: 1})
    """)
    user.run(script, env={"MY_TOKEN": "MadeUpVariable"})
    user.store.unlink()
    user.mldiag("sync")
    assert as_tensorboard_reads(user.latest())[0] == {"note": [b"using ***"]}
    assert b"MadeUp" not in user.stored_bytes()


def test_a_key_that_enters_the_environment_later_in_a_script_that_never_calls_mldiag(user):
    (user.folder / ".env").write_text("SERVICE_KEY=MadeUp1x2y\nLABEL_KEY=accuracy\n")
    body = """
        import os, dotenv
        dotenv.load_dotenv(".env")
        os.environ.update(LONG_TOKEN="".join(f"MadeUp{n}" for n in range(900)))
        os.environb[b"DB_PASSWORD"] = b"MadeUp3"
        for name in ("SERVICE_KEY", "LABEL_KEY", "DB_PASSWORD", "SHELL_TOKEN"):
            print(os.environ[name])
        raise ValueError(os.environ["LONG_TOKEN"])
    """
    command = ["sh", "-c", 'SHELL_TOKEN=$(echo Made)Up4 "$@"', "sh", *user.script(body, prelude="")]
    done = user.run(command, check=False)
    assert done.stdout == "MadeUp1x2y\naccuracy\nMadeUp3\nMadeUp4\n"
    printed = [line.text for line in user.latest().logs() if line.stream == "stdout"]
    assert printed == ["***", "accuracy", "***", "***"]
    assert b"MadeUp" not in user.stored_bytes()


def framed(summary):
    event = event_pb2.Event(summary=summary).SerializeToString()
    size = struct.pack("<Q", len(event))
    return size + masked_crc(size) + event + masked_crc(event)


def test_a_masked_number_gets_a_text_column_and_a_damaged_record_is_left_out():
    config = summary_v2.hparams_config_pb(
        [summary_v2.HParam("passcode", summary_v2.IntInterval(1, 987654))], []
    )
    plain = framed(text_pb("note", "nothing secret"))
    damaged = plain.replace(b"nothing secret", b"password=abcde")
    masked = masked_events(plain + damaged + framed(config))
    assert masked.startswith(plain)
    (value,) = event_pb2.Event.FromString(masked[len(plain) + 12 : -4]).summary.value
    (info,) = metadata.parse_experiment_plugin_data(value.metadata.plugin_data.content).hparam_infos
    assert info == api_pb2.HParamInfo(name="passcode", type=api_pb2.DATA_TYPE_STRING)


def test_a_series_name_holds_no_secret_of_the_config_also_if_it_is_recorded_before_the_agent_is_up(user):
    body = """
        import subprocess, sys
        child = "from mldiag import metrics; metrics.record('child/MadeUp1x2y', 2)"
        with mldiag.run(config={"api_key": "MadeUp1x2y"}):
            metrics.record("own/MadeUp1x2y", 1)
            subprocess.run([sys.executable, "-c", child])
            open("go", "w").close()
    """
    (user.folder / "site").mkdir()
    (user.folder / "site/sitecustomize.py").write_text(
        "import os, sys, time\nreal = os.fork\n"
        "def fork():\n"
        "    pid = real()\n"
        "    while not pid and not os.path.exists('go'): time.sleep(0.05)\n"
        "    return pid\n"
        "if 'sidecar_process' in str(sys.argv): os.fork = fork; open('delayed', 'w')\n"
    )
    user.call(user.script(body), env={"PYTHONPATH": str(user.folder / "site")})
    run = user.ended()
    assert (user.folder / "delayed").exists()
    assert (run.series("own/***").values, run.series("child/***").values) == ([1], [2])
    assert b"MadeUp" not in user.stored_bytes()


def test_the_spool_holds_no_secret_of_a_blocks_config_so_sync_cannot_deliver_one(user):
    body = """
        import os, pathlib
        with mldiag.run(config={"api_key": "MadeUp1x2y"}):
            metrics.record("own/MadeUp1x2y", 1)
            files = pathlib.Path(os.environ["MLDIAG_RUN_SPOOL"]).rglob("*.rows")
            rows = b"".join(file.read_bytes() for file in files)
            print(b"own/" in rows, b"MadeUp" in rows)
    """
    script = user.script(body)
    assert [user.call(script).stdout, user.run(script).stdout] == ["True False\n"] * 2
