"""Hugging Face's Trainer, in a script that knows nothing of mldiag."""

import json

from mldiag import metrics
from tests.integration.probe.hooks.captures import captured, fetches, marked, phase_edges, updates
from tests.support.scenarios import WITHOUT_TENSORFLOW
from tests.support.user import warnings_in

SCRIPT = """
    import json, sys, time
    import torch
    from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments
    torch.manual_seed(0)
    config = BertConfig(
        vocab_size=9, hidden_size=4, num_hidden_layers=1, num_attention_heads=1, intermediate_size=4
    )
    data = [{"input_ids": torch.randint(9, (4,)), "labels": row % 2} for row in range(16)]
    spans = []

    def slow_metrics(_):
        began = time.time(); time.sleep(0.3); spans.append((began, time.time()))
        return {"score": 0.5}

    def train(steps, tests=False, **options):
        arguments = TrainingArguments(
            "out", max_steps=steps, per_device_train_batch_size=2, gradient_accumulation_steps=2,
            logging_steps=2, eval_strategy="steps", eval_steps=3, save_steps=3, report_to="tensorboard",
            use_cpu=True, disable_tqdm=True,
        )
        model = BertForSequenceClassification(config)
        trainer = Trainer(model, arguments, None, data, data, compute_metrics=slow_metrics)
        trainer.train(**options)
        if tests:
            trainer.evaluate([{**row, "labels": 1} for row in data[:2]])
        return trainer.state.log_history

    if "again" in sys.argv:
        train(6)
        history = train(6, tests=True, resume_from_checkpoint="out/checkpoint-3")
    elif "resume" in sys.argv:
        history = train(9, resume_from_checkpoint=True)
        train(2)
    else:
        warm_up = torch.optim.SGD(torch.nn.Linear(1, 1).parameters())
        for _ in range(3):
            warm_up.step()
        history = train(6)
    print(json.dumps([history, spans]))
"""


def logged(history, name):
    return tuple(map(list, zip(*((row["step"], row[name]) for row in history if name in row), strict=True)))


def test_the_trainer_gives_its_own_steps_and_logs_also_when_it_resumes(user):
    script = user.script(SCRIPT, prelude=WITHOUT_TENSORFLOW)
    done = user.run(script, "--run-id", "r", "--profile", "5-6")
    history, spans = json.loads(done.stdout.splitlines()[-1])
    run = user.latest()
    assert warnings_in(done.stderr) == []
    for name in ("loss", "learning_rate", "eval_loss", "eval_score", "train_runtime"):
        assert (run.series(name).steps, run.series(name).values) == logged(history, name)
    assert run.series("epoch").steps == [2, 3, 4, 6]
    assert run.series("train/loss").steps == [2, 4, 6]  # its name in the Trainer's TensorBoard
    times = run.series(metrics.STEP_TIME)
    assert (times.steps, run.step) == ([1, 2, 3, 4, 5, 6], 6)
    assert run.series("phase/evaluation").steps == run.series("phase/checkpoint").steps == [3, 6]
    assert (captured(run), marked(run.profiles[0]), updates(run.profiles[0])) == ([(5, 6)], [5, 6], 2)
    assert fetches(run.profiles[0]) in (4, 5)  # the first step's too; Accelerate may fetch one ahead
    began, ended = spans[0]
    assert times.values[3] <= times.times[3] - times.times[2] - (ended - began)

    done = user.run([*script, "resume"], "--run-id", "r", "--profile", "9-10")
    run = user.latest()
    assert phase_edges(run.profiles[-1])[0] >= 2  # the evaluation and the checkpoint after step 9
    assert run.series(metrics.STEP_TIME, attempt=2).steps == [7, 8, 9, 10, 11]  # a second Trainer carries on
    assert run.series("loss").steps == [2, 4, 6, 8, 11]


def test_a_test_set_is_kept_beside_the_last_validation_and_a_rollback_replaces_its_steps(user):
    done = user.run([*user.script(SCRIPT, prelude=WITHOUT_TENSORFLOW), "again"])
    history, run = json.loads(done.stdout.splitlines()[-1])[0], user.latest()
    for name in ("loss", "eval_loss"):
        assert (run.series(name).steps, run.series(name).values) == logged(history, name)
    assert (run.series("eval_loss").steps, run.series(metrics.STEP_TIME).steps) == ([3, 6, 6], [*range(1, 7)])
