"""Which runs are compared with which, and what a gate may conclude from them."""

import math

import pytest

import mldiag
from mldiag.analysis.performance.step_size import changes_of_size
from mldiag.model.steady import SteadyStepTime
from mldiag.store.formats.records import Info
from mldiag.store.projects import same_project
from tests.support.baselines import base_of, gate
from tests.support.in_process_cli import user as user
from tests.support.stored import task
from tests.support.timelines import EPOCH, NIGHT, Timeline, nightly, noisy


def format_1(directory, script="train.py", commit=None):
    """An environment as format 1 has it."""
    return {"command": ["python", script], "directory": directory, "git": commit and {"commit": commit}}


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        (format_1("/w/vision"), format_1("/w/speech"), False),
        (format_1("/w/vision/src"), format_1("/w/speech/src"), False),
        (format_1("/w", "vision/train.py", "abc"), format_1("/w", "speech/train.py", "abc"), False),
        (format_1("/tmp/tmpk2_x81ab/vision"), format_1("/tmp/tmpk2_x81ab/speech"), False),
        (format_1("/w/vision"), format_1("/", "/w/vision/train.py"), True),
        (format_1("/ci/17/vision", commit="abc"), format_1("/ci/18/vision", commit="def"), True),
        (format_1("/w/checkout1", commit="abc"), format_1("/w/checkout2", commit="abc"), True),
        (format_1("/tmp/airflowtmpk2_x81ab"), format_1("/tmp/airflowtmpzzqwerty"), True),
        (format_1("/w/vision/releases/2026-01-01"), format_1("/w/vision/releases/2026-01-02"), True),
        (format_1("/w/vision"), {}, True),
    ],
)
def test_projects_are_told_apart_by_what_format_1_has(one, other, is_same):
    assert same_project("train.py", one, other) == same_project("train.py", other, one) == is_same


def test_a_name_that_the_user_chose_is_one_project_in_any_folder():
    assert same_project("resnet-nightly", format_1("/w/a"), format_1("/w/b"))


def test_each_project_has_its_own_baseline_pin_and_history(user):
    for night, project in enumerate(["vision", "speech"] * 2):
        info = Info(environment=format_1(f"/w/{project}"))
        Timeline(user.store, f"{project}-{night}", EPOCH + night * NIGHT, info, name="train.py").end()
    assert [base_of(run) for run in ("speech-1", "vision-2", "speech-3")] == [None, "vision-0", "speech-1"]
    for run in ("vision-0", "speech-1"):
        user.mldiag("baseline", "pin", run)
    assert [base_of(run, "pinned") for run in ("vision-2", "speech-3")] == ["vision-0", "speech-1"]
    named = mldiag.compare("vision-2", "speech-3")
    assert not named.comparable and "different projects, in /w/vision and /w/speech" in named.notes[0]


@pytest.mark.parametrize(
    "form",
    [
        *("--batch-size {}", "--batch_size={}", "--batchSize {}", "-b {}", "-b{}", "--bs {}", "--batch {}"),
        *("data.batch_size={}", "+trainer.micro_bs={}", "++model.seq_len={}", "BATCH_SIZE={} python t.py"),
        *("--per_device_train_batch_size {}", "--gradient-accumulation-steps {}", "--block_size={}"),
        *("-B {}", "--bsize {}", "--b_size {}", "--gas {}", "--acc_steps {}", "--bptt {}", "--img {}"),
        *("--maxlen {}", "--max_input_length {}", "--tokens-per-sample {}", "--per_dev_batch {}"),
        *("--data.init_args.batch_size {}", "--trainer.accumulate_grad_batches={}", "--max_seq_length {}"),
        *(
            "SOLVER.IMS_PER_BATCH {}",
            "--hparams=lr=1,batch_size={}",
            '--json {{"batch_size":{}}}',
            "--imgsz {}",
        ),
    ],
)
def test_a_steps_size_is_found_in_any_spelling(form):
    for split in (str.split, lambda text: ["bash", "-c", f"set -e\n{text}"]):
        (change,) = changes_of_size(*(split(f"t.py {form.format(size)} --lr 1") for size in (32, 64)))
        assert change.endswith(" 32 → 64")


@pytest.mark.parametrize(
    "form",
    [
        *(
            "--master-port 295{}",
            "--output-dir out/batch_size={}",
            "--out runs/bs{}",
            "--seed {}",
            "--lr 0.{}",
        ),
        *("--eval-batch-size {}", "--limit_train_batches {}", "--batch-id {}", "--batch-norm-momentum 0.{}"),
        *("--print_every_batch {}", "--checkpoint-batch-interval {}", "--dev_batch_size {}"),
        *("hydra.run.dir=/tmp/batch/{}", "--max-steps {}", "--name batch-{}"),
    ],
)
def test_other_flags_do_not_count_as_a_steps_size(form):
    assert not list(changes_of_size(*(f"t.py -b 8 {form.format(size)}".split() for size in (32, 64))))


def test_another_batch_size_is_not_comparable_and_the_gate_says_why(user):
    for name, flags, seconds in (
        ("a", "--batch-size 32", 0.1),
        ("b", "--batch_size=64", 0.2),
        ("c", "-b 32", 0.2),
    ):
        info = Info(environment={"command": ["python", "t.py", *flags.split()]})
        Timeline(user.store, name, info=info).steps([seconds] * 40).end()
    done = user.mldiag("compare", "a", "b", "--fail-if-slower", "10%")
    assert "Not comparable: a step is not the same work (--batch_size 32 → 64)." in done.stdout
    assert "warning: step time was not judged: a step is not the same work" in done.stderr
    assert mldiag.compare("a", "c").comparable and not gate("c", baseline="a").passed


def test_a_diverged_run_fails_without_a_baseline_and_is_not_the_next_ones_baseline(user):
    assert not gate(nightly(user.store, 1, loss=math.nan), None, worse="loss=5%").passed
    nightly(user.store, 2)
    nightly(user.store, 3, loss=math.inf)
    assert "loss 1 → 50" in gate(nightly(user.store, 4, loss=50), worse="loss=5%").headline


def sweep(user, night, losses):
    """``losses`` are by learning rate. Returns the ids of the task's run and of its children."""
    of, at = task("vision", pipeline_run=f"night-{night}"), EPOCH + night * NIGHT
    children = {}
    for rate, loss in losses.items():
        info, fields = (
            Info({"lr": rate, "output_dir": f"out/{night}"}),
            {"parent": of.run_id, "name": f"lr={rate}"},
        )
        child = Timeline(user.store, f"n{night}-lr{rate}", at + 1, info, task=of, **fields)
        children[rate] = child.steps([0.1] * 30).end(loss=loss)
    return Timeline(user.store, task=of, at=at, children=list(children.values())).wait(20).end(), children


def test_a_child_run_is_checked_against_the_child_with_its_config(user):
    before, old_children = sweep(user, 1, {1: 0.1, 2: 5.0})
    after, children = sweep(user, 2, {2: 5.0, 1: 0.2, 3: 9.0})
    assert [base_of(run) for run in (after, *children.values())] == [
        before,
        old_children[2],
        old_children[1],
        None,
    ]
    assert "with the same config" in mldiag.compare("last-good", children[3]).summary
    (judgement,) = gate(after, worse="loss=5%").judgements
    states = {check.name: check.state for check in judgement.checks}
    assert states == {"loss of lr=2": "passed", "loss of lr=1": "failed", "lr=3": "not_judged"}
    assert [run.id for run in mldiag.pipeline_goodput(children[1]).runs] == [after]


@pytest.mark.parametrize("pauses", [0, 2, 60])
def test_a_comparisons_step_time_is_the_headline_figure(user, pauses):
    times, headline = [5.0, *noisy(0.1, 300), *[1.5] * pauses], SteadyStepTime()
    for seconds in times:
        headline.add(seconds)
    run = Timeline(user.store, "r").steps(times).end()
    assert mldiag.compare("last-good", run).run.rates.step_time == pytest.approx(headline.seconds())
