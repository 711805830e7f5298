"""Unmodified Trainer and Lightning scripts, and FSDP2, on a real GPU."""

import json

import pytest

from mldiag.analysis import profile_summaries
from tests.support.gpu import figure
from tests.support.user import warnings_in

pytestmark = pytest.mark.shares_the_gpu

LIGHTNING = """
    import json, lightning, torch
    losses = []
    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(64, 1)
        def training_step(self, batch):
            loss = self.layer(batch).square().mean()
            self.log("loss", loss)
            losses.append(loss.detach())
            return loss
        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters())
    trainer = lightning.Trainer(
        accelerator="cuda", devices=1, precision="16-mixed", max_epochs=2, logger=False,
        enable_progress_bar=False, enable_model_summary=False,
    )
    trainer.fit(Model(), torch.utils.data.DataLoader(torch.randn(80, 64), batch_size=8))
    print(json.dumps([loss.item() for loss in losses]))
"""
TRAINER = """
    import json, torch, transformers
    config = transformers.GPT2Config(n_layer=2, n_embd=64, n_head=2, vocab_size=100)
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(100, (160, 16))]
    arguments = transformers.TrainingArguments(
        "out", max_steps=20, logging_steps=1, fp16=True, report_to=[], disable_tqdm=True
    )
    trainer = transformers.Trainer(transformers.GPT2LMHeadModel(config), arguments, train_dataset=rows)
    trainer.train()
    print(json.dumps([entry["loss"] for entry in trainer.state.log_history if "loss" in entry]))
"""


@pytest.mark.parametrize("script", [LIGHTNING, TRAINER], ids=["lightning", "trainer"])
def test_losses_steps_and_a_capture(user, script):
    done = user.run(user.script(script, prelude=""), "--profile", "5-7")
    run, losses = user.latest(), json.loads(done.stdout.splitlines()[-1])
    figure("trainer", log=[line for line in done.stderr.splitlines() if line.startswith("mldiag")])
    assert (run.series("loss").values, len(losses), warnings_in(done.stderr)) == (losses, 20, [])
    (summary,) = profile_summaries(run, run.profiles[0])
    assert (summary.device, summary.steps) == ("gpu", 3)


def test_fsdp2s_gradient_norm_is_kept_beside_the_loss(user):
    script = user.script("""
        import json, torch, torch.distributed as dist
        from torch.distributed.fsdp import fully_shard
        torch.cuda.set_device(0)
        dist.init_process_group("nccl", init_method=f"file://{os.getcwd()}/group", rank=0, world_size=1)
        model = fully_shard(torch.nn.Linear(8, 8, device="cuda"))
        loss = model(torch.ones(2, 8, device="cuda")).sum()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        metrics.record({"loss": loss, "norm": norm})
        print(json.dumps({"loss": loss.item(), "norm": norm.full_tensor().item()}))
        dist.destroy_process_group()
    """)
    done = user.run(script, env={"NCCL_SOCKET_IFNAME": "lo"})
    assert user.latest().last_metrics == json.loads(done.stdout.splitlines()[-1]), done.stderr
