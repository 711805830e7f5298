"""What a metric's name says about it, in the spellings that scripts use."""

import pytest

from mldiag.index.groups import inferred_goal
from mldiag.model.margins import goal_of
from mldiag.model.names import is_held_out


def test_a_held_out_series_is_known_in_any_spelling():
    held_out = ["val_loss", "Loss/val", "valLoss", "TestLoss", "lossVal", "vloss", "valloss", "testing/loss"]
    others = [
        "loss",
        "value_loss",
        "valueLoss",
        "v_loss",
        "interval",
        "trainval_loss",
        "device_loss",
        "latest",
    ]
    assert list(filter(is_held_out, held_out + others)) == held_out


@pytest.mark.parametrize(
    "name", ["valAcc", "macroF1", "mAP", "mIoU", "IoU", "bleu4", "neg_mean_squared_error"]
)
def test_a_gate_knows_that_higher_is_better(name):
    assert goal_of(name) == "max"


@pytest.mark.parametrize("name", ["top1_err", "valRMSE", "neg_log_likelihood_loss", "neg_loss"])
def test_a_gate_knows_that_lower_is_better(name):
    assert goal_of(name) == "min"


def test_a_sweep_knows_whether_higher_or_lower_is_better():
    highest = ["top1", "mAP50", "F1Score", "jaccard", "pass@1", "hit_rate", "neg_log_loss"]
    lowest = ["top5_err", "dice_loss", "dice_score_loss", "cost"]
    assert [name for name in highest + lowest if inferred_goal(name, {"goals": {}}) == "max"] == highest
