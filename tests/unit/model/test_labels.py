from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mldiag.model import labels
from mldiag.model.labels import RunFacts, config_labels, labels_by_name, run_titles, varying_keys
from mldiag.model.shortening import short_texts

VIT = "organisation/vision-transformer-patch16-224"


def configs(**columns):
    """One config for each row. None leaves the key out."""
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return [{"epochs": 3} | {key: value for key, value in row.items() if value is not None} for row in rows]


CASES = {
    "argparse": (
        configs(batch=[32, 32, 64], lr=[0.1, 0.01, 0.1], output_dir=["a", "b", "c"]),
        ["lr=0.1, batch=32", "lr=0.01, batch=32", "lr=0.1, batch=64"],
    ),
    "Hydra": (
        configs(**{"optim._target_": ["torch.optim.Adam", "torch.optim.SGD"], "model.name": ["a", "b"]}),
        ["optim=torch.optim.Adam, model.name=a", "optim=torch.optim.SGD, model.name=b"],
    ),
    "two sections with one key": (
        configs(**{"encoder.lr": [1, 2], "decoder.lr": [3, 4]}),
        ["encoder.lr=1, decoder.lr=3", "encoder.lr=2, decoder.lr=4"],
    ),
    "TrainingArguments": (
        configs(
            output_dir=["out/a", "out/b"],
            learning_rate=[5e-05, 0.0003],
            logging_dir=["out/a/runs/Jan02_18-31-07_host", "out/b/runs/Jan02_18-33-52_host"],
            run_name=["out/a", "out/b"],
        ),
        ["learning_rate=5e-5", "learning_rate=0.0003"],
    ),
    "Optuna": (
        configs(lr=[0.0031622776601683794, 2.3452491185105738e-06, 0.123451234567, 0.123462345678]),
        ["lr=0.00316", "lr=2.35e-6", "lr=0.12345", "lr=0.12346"],
    ),
    "more keys than a label holds": (
        configs(a=[1, 2], b=[1, 2], c=[1, 2], d=[1, 2], lr=[1, 2]),
        ["lr=1, a=1, b=1", "lr=2, a=2, b=2"],
    ),
    "seeds only": (configs(seed=[0, 1], out=["x", "y"]), ["seed=0", "seed=1"]),
    "a flag that is not always given": (configs(amp=[True, None]), ["amp=true", ""]),
    "only a folder": (
        configs(output_dir=["/data/1", "/data/2"]),
        ["output_dir=/data/1", "output_dir=/data/2"],
    ),
    "a folder for the runs that need it": (
        configs(lr=[1, 2, 2], out=["a", "b", "c"]),
        ["lr=1", "lr=2, out=b", "lr=2, out=c"],
    ),
    "long values": (
        configs(model=[f"{VIT}-{size}-finetuned-on-imagenet-21k" for size in ("small", "large")]),
        ["model=…small…", "model=…large…"],
    ),
    "identical": (configs(lr=[1, 1]), ["", ""]),
    "a run that failed before it had a config": ([{"lr": 1, "depth": 2}, {}], ["", ""]),
}


@pytest.mark.parametrize(("given_configs", "labels"), CASES.values(), ids=CASES)
def test_a_label_holds_the_settings_that_differ(given_configs, labels):
    assert config_labels(given_configs) == labels


def test_keys_that_were_chosen_come_before_those_that_always_differ():
    found = configs(started=["2027-01-02T10:00", "2027-01-02T11:00"], seed=[1, 2], depth=[1, 2], lr=[1, 2])
    assert varying_keys(found) == ["lr", "depth", "seed", "started"]


def test_mapped_tasks_and_trials_are_labelled_among_their_own_kind():
    names = ["dag.fit[0]", "dag.fit[1]", "trial-0", "trial-11", "dag.evaluate"]
    assert labels_by_name(names, configs(x=[1, 2, 3, 4, 5])) == ["x=1", "x=2", "x=3", "x=4", ""]


def short_titles(*runs):
    return [title.short for title in run_titles([RunFacts(*run) for run in runs])]


def test_titles_leave_out_what_all_runs_share_and_a_renamed_run_shows_its_name():
    sweep = [("train.py", {"lr": rate}, 0) for rate in (1, 2)]
    assert short_titles(*sweep, ("winner", {"lr": 3}, 0, None, True)) == ["lr=1", "lr=2", "winner"]
    assert short_titles(*sweep, ("eval.py", {}, 0)) == ["train.py · lr=1", "train.py · lr=2", "eval.py"]
    jobs = [(f"optimizer.lr={rate}", {"optimizer.lr": rate}, 0) for rate in (0.1, 0.01)]
    assert short_titles(*jobs) == ["lr=0.1", "lr=0.01"]
    mapped = [(f"vision.fit[{index}]", {"lr": index}, 0, "nightly") for index in (0, 1)]
    assert short_titles(*mapped) == ["fit[0] · lr=0", "fit[1] · lr=1"]
    assert short_titles(*((f"{VIT}-{size}", {}, 0) for size in ("small", "large"))) == ["…small", "…large"]


def test_equal_configs_fall_back_to_the_pipeline_run_and_then_to_the_order_of_start():
    nights = [("dag.fit", {"out": day}, 0, f"scheduled__2026-12-{day}T02:00:00+00:00") for day in (27, 28)]
    assert short_titles(*nights) == [f"…2026-12-{day}T02…" for day in (27, 28)]
    assert short_titles(("a.py", {"lr": 1}, 20), ("a.py", {"lr": 1}, 10)) == ["a.py · #2", "a.py · #1"]


LONG = st.lists(st.sampled_from(["a" * 30, "b", "-", "/", "word-" * 8]), max_size=6).map("".join)
VALUES = st.one_of(st.floats(), st.integers(0, 2), LONG)
KEYS = st.sampled_from(["lr", "a.lr", "b", "c", "d", "e", "seed", "out", "a._target_", "a"])


@given(st.lists(LONG, max_size=8))
def test_shortened_texts_stay_distinct(texts):
    assert len(set(short_texts(texts, 24).values())) == len(set(texts))


@given(st.lists(st.dictionaries(KEYS, VALUES, min_size=1), max_size=8))
def test_labels_differ_wherever_configs_do_and_titles_always(found):
    distinct = {repr(sorted(config.items())) for config in found}
    assert len(set(config_labels(found))) == len(distinct)
    assert len(set(short_titles(*(("train.py", config, 0) for config in found)))) == len(found)


def test_labelling_a_large_sweep_looks_at_each_path_a_few_times(monkeypatch):
    seen, pattern = [], labels._INCIDENTAL_VALUE
    counting = SimpleNamespace(search=lambda text: seen.append(text) or pattern.search(text))
    monkeypatch.setattr(labels, "_INCIDENTAL_VALUE", counting)
    found = config_labels([{"lr": at // 2, "resume": f"/checkpoints/{at}/last"} for at in range(400)])
    assert len(set(found)) == 400 and len(seen) < 4000
