import math

import pytest

from mldiag.logs.numbers import NumberAfter


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("loss=0.31", 0.31),
        ("epoch 2, Loss: 3e-4.", 3e-4),
        ("loss = -1.5E+2, lr=1", -150),
        ("step 100 loss 0.25 acc 0.9", 0.25),
        ("{'val_loss': 9, 'loss': 0.5, 'epoch': 0.1}", 0.5),
        ('{"loss":.75}', 0.75),
        ('{"message": "{\\"loss\\": \\"0.125\\"}"}', 0.125),
        (" 45%|████▌     | 450/1000 [00:10<00:12, 44.1it/s, val_loss=7, loss=0.31]", 0.31),
        ("100/100 ━━━━ 1s 3ms/step - accuracy: 0.9 - loss: 0.2104 - val_loss: 0.4", 0.2104),
        ("step 5: val loss 2.2, train loss 2.1", 2.1),
        ("loss: tensor(0.4213, grad_fn=<NllLossBackward0>)", 0.4213),
        ("loss=Array(1.5, dtype=float32)", 1.5),
        ("{'loss': np.float32(0.5)}", 0.5),
        ("loss 12,345.5 tokens", 12345.5),
        ("loss=0.5,100", 0.5),
        ("loss is high; loss=2", 2),
        ("loss=-inf", -math.inf),
        ('"loss": Infinity', math.inf),
        *[(line, None) for line in ("val_loss=1", "eval/loss=1", "val-loss: 1", "loss_scale=1", "losses=1")],
        *[(line, None) for line in ("loss2=1", "loss info", "loss: nano", "loss=", "loss=ınf", "loss=٣")],  # noqa: RUF001
    ],
)
def test_the_number_after_a_word_is_taken_in_the_ways_scripts_print_it(line, value):
    assert NumberAfter("loss").value(line) == value


def test_nan_is_a_number_too():
    assert all(math.isnan(NumberAfter("loss").value(line)) for line in ("{'loss': nan}", '"loss": NaN'))


def test_a_word_is_never_a_pattern():
    assert NumberAfter("val loss").value("train loss 2.1, val loss 2.2") == 2.2
    assert NumberAfter("acc@1 (%)").value("Acc@1 (%): 71.5") == 71.5
    assert NumberAfter("(a+)+$").value("a" * 30_000 + "=1") is None
    assert NumberAfter("l.ss").value("loss=1") is None


@pytest.mark.parametrize(
    ("line", "step"),
    [
        ("step 100", 100),
        ("Step [1,200/5000] loss=1", 1200),
        ("{'step': 7.0}", 7),
        ("step 0.25 s, step=9", 9),
        ("3ms/step 4", None),
        ("step -1", None),
        ("step " + "9" * 30, None),
    ],
)
def test_a_step_is_a_whole_number(line, step):
    assert NumberAfter("step").step(line) == step
