"""Lightning's Trainer, in a script that knows nothing of mldiag."""

import json

import pytest

from mldiag import metrics
from tests.integration.probe.hooks.captures import captured, fetches, updates
from tests.support.scenarios import WITHOUT_TENSORFLOW, run_scenarios, scenario
from tests.support.user import warnings_in

SCRIPT = """
    import json, time
    import torch
    import {package} as L
    torch.manual_seed(0)
    def loader(count): return torch.utils.data.DataLoader(torch.rand(count, 3), batch_size=1)
    losses, spans = {{}}, []

    class Model(L.LightningModule):
        def __init__(self):
            super().__init__(); self.net = torch.nn.Linear(3, 1)
        def configure_optimizers(self): return torch.optim.SGD(self.parameters())
        def training_step(self, batch, index):
            loss = self.net(batch).square().mean()
            losses[self.global_step] = loss.item()
            self.log("loss", loss); self.log("both", 1.0, on_epoch=True); self.log("quiet", 2.0, logger=False)
            if index == 1:
                self.log("rare", 3.0)
            return loss
        def validation_step(self, batch, index, dataloader_idx=0):
            began = time.time(); time.sleep(0.1); spans.append((began, time.time()))
            self.log("score", float(index))
        def test_step(self, batch, index): self.log("tested", 4.0)

    class Gan(Model):
        def __init__(self):
            super().__init__(); self.automatic_optimization = False
        def configure_optimizers(self): return [torch.optim.SGD([weight]) for weight in self.parameters()]
        def training_step(self, batch, index):
            self.manual_backward(self.net(batch).sum())
            for optimizer in self.optimizers():
                optimizer.step()
            self.log("gan", 5.0)

    def trainer(epochs, **options):
        quiet = dict(enable_progress_bar=False, enable_model_summary=False)
        return L.Trainer(accelerator="cpu", max_epochs=epochs, log_every_n_steps=1, **quiet, **options)

    first = trainer(2, accumulate_grad_batches=2)  # it logs to TensorBoard
    first.fit(Model(), loader(6), loader(2))
    resumed = trainer(3, accumulate_grad_batches=2, logger=False, num_sanity_val_steps=0)
    saved = first.checkpoint_callback.best_model_path
    resumed.fit(Model(), loader(6), [loader(1), loader(3)], ckpt_path=saved)
    resumed.test(Model(), loader(1), verbose=False)
    trainer(1, logger=False, limit_val_batches=0, enable_checkpointing=False).fit(Gan(), loader(3))
    print(json.dumps([list(losses.values()), spans]))
"""


VALIDATES_MID_STEP = """
    fit = trainer(1, accumulate_grad_batches=2, val_check_interval=3, logger=False)
    fit.fit(Model(), loader(6), loader(1))
"""
SEARCH = """
    from lightning.pytorch.tuner import Tuner
    model, fit = Model(), trainer(1, logger=False, limit_val_batches=0, max_steps=6)
    Tuner(fit).lr_find(model, loader(40), num_training=30, update_attr=False, early_stop_threshold=None)
    fit.fit(model, loader(40))
"""
PACKAGES = ("lightning", "pytorch_lightning")

pytestmark = pytest.mark.xdist_group("probe-lightning")


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """Each package is imported inside a run, as it is under ``mldiag run``."""
    new, old = (scenario(SCRIPT.format(package=package), profile="0-1, 7") for package in PACKAGES)
    scenarios = {"lightning": new, "mid step": scenario(VALIDATES_MID_STEP), "search": scenario(SEARCH)}
    return run_scenarios(tmp_path_factory, WITHOUT_TENSORFLOW, {**scenarios, "pytorch_lightning": old})


@pytest.mark.parametrize("package", PACKAGES)
def test_the_trainer_gives_its_own_steps_and_values_with_or_without_a_logger(jobs, package):
    done, run = jobs[package], jobs[package].run
    losses, spans = json.loads(done.stdout.splitlines()[-1])
    assert warnings_in(done.stderr) == []

    def points(name):
        return dict(zip(run.series(name).steps, run.series(name).values, strict=True))

    assert (run.series("loss").steps, run.series("loss").values) == (list(range(9)), losses)
    assert points("both_step") == dict.fromkeys(range(9), 1)
    assert points("quiet") == dict.fromkeys(range(9), 2)
    assert points("rare") == {0: 3, 3: 3, 6: 3}
    assert points("both_epoch") == {2: 1, 5: 1, 8: 1}
    assert points("score") == {2: 0.5, 5: 0.5}  # and not the sanity check's
    assert (points("score/dataloader_idx_0"), points("score/dataloader_idx_1")) == ({8: 0}, {8: 1})
    assert (points("tested"), points("gan")) == ({8: 4}, {9: 5, 10: 5, 11: 5})
    assert run.series("epoch").values[-1] == 1  # only its TensorBoard logger has this one

    times = run.series(metrics.STEP_TIME)
    assert times.steps == list(range(12))
    assert run.series("phase/validation").steps == [0, 2, 5, 8]
    assert (run.series("phase/checkpoint").steps, run.series("phase/evaluation").steps) == ([2, 5, 8], [8])
    assert (captured(run), list(map(updates, run.profiles))) == ([(0, 1), (7, 7)], [2, 1])
    assert list(map(fetches, run.profiles)) == [4, 2]  # the first step's batches as well
    validating = sum(ended - began for began, ended in spans[2:4])
    assert times.values[3] <= times.times[3] - times.times[2] - validating


def test_a_validation_between_accumulated_batches_has_the_loggers_step(jobs):
    assert jobs["mid step"].run.series("score").steps == [1, 2]


def test_a_search_for_the_learning_rate_is_a_phase_and_its_trial_steps_do_not_count(jobs):
    run, six = jobs["search"].run, list(range(6))
    assert (run.step, run.series(metrics.STEP_TIME).steps, run.series("loss").steps) == (5, six, six)
    assert (len(run.series("phase/learning_rate_search")), warnings_in(jobs["search"].stderr)) == (1, [])
