"""Which blocks become child runs, and what each of them holds."""

import os
import signal

import pytest

from tests.support.agent_helpers import family, flat, points
from tests.support.user import wait_for, warnings_in

TRAIN = """
def train(loss, steps=3, pause=0.0):
    for _ in mldiag.steps(range(steps)):
        metrics.record({"loss": loss})
        time.sleep(pause)
"""


def test_blocks_in_turn_are_child_runs_and_the_task_keeps_only_its_own(user):
    script = """
    for rate, steps in [(1, 5), (2, 3), (3, 4)]:
        try:
            with mldiag.run(name=f"rate-{rate}", config={"rate": rate, "api_token": "s3cr3t-t0ken-value"}):
                for step in range(steps):
                    metrics.record({"loss": rate}, step=step)
                assert rate != 2, "it broke"
        except AssertionError:
            pass
    metrics.record({"best": 1})
    """
    done = user.run(user.script(script), "--config", "rate=9", "--config", "data=v1")
    parent, children = family(user)
    assert (parent.name, parent.state, parent.last_metrics) == ("train.py", "succeeded", {"best": 1})
    assert parent.config == {"rate": 9, "data": "v1"} and "loss" not in parent.metric_names()
    for rate, steps, state in [(1, 5, "succeeded"), (2, 3, "failed"), (3, 4, "succeeded")]:
        child = children[f"rate-{rate}"]
        assert (child.state, child.step, child.last_metrics["loss"]) == (state, steps - 1, rate)
        assert (child.config["rate"], child.config["data"], points(child)) == (rate, "v1", flat(rate, steps))
    assert children["rate-2"].attempt().error == "AssertionError: it broke"
    assert sorted(row["parent"] or "" for row in user.json("runs")) == ["", *[parent.id] * 3]
    assert "3 child runs: 2 succeeded, 1 failed" in done.stderr and not warnings_in(done.stderr)
    assert b"s3cr3t" not in user.stored_bytes()


def test_the_first_block_is_taken_back_from_the_task_when_a_second_comes(user):
    script = """
    train(7, steps=10)
    for fold in (1, 2):
        with mldiag.run(name=f"fold-{fold}", config={f"only{fold}": fold}):
            train(fold)
        sys.stdin.readline()
    """
    env = {"MLDIAG_SHIP_INTERVAL": "200ms"}
    job = user.start(user.wrapped(user.script(TRAIN, script)), stdin=-1, env=env)
    wait_for(lambda: user.runs() and user.latest().step == 12)
    assert (user.latest().name, user.latest().config) == ("fold-1", {"only1": 1})
    job.communicate("\n\n")
    parent, children = family(user)
    assert (parent.name, parent.config, parent.step, parent.last_metrics["loss"]) == ("train.py", {}, 9, 7)
    assert points(parent) == flat(7, 10)
    for fold in (1, 2):
        child = children[f"fold-{fold}"]
        assert (child.step, child.config) == (2, {f"only{fold}": fold})
        assert points(child) == flat(fold, 3)


POOLS = {
    "threads": "concurrent.futures.ThreadPoolExecutor(2)",
    "fork": "concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context('fork'))",
    "spawn": "concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context('spawn'))",
}


@pytest.mark.parametrize(("pool", "wrapped"), [*((pool, True) for pool in POOLS), ("threads", False)])
def test_parallel_trials_have_their_own_steps_and_step_times(user, pool, wrapped):
    script = f"""
    import concurrent.futures, contextlib, multiprocessing

    def trial(number):
        with mldiag.run(name=f"t{{number}}", config={{"number": number}}):
            open(f"began-{{number}}", "w").close()
            while not os.path.exists(f"began-{{number ^ 1}}"):
                time.sleep(0.01)
            began = time.monotonic()
            train(number, steps=4 + number, pause=0.03)
            metrics.record({{"took": time.monotonic() - began}})

    if __name__ == "__main__":
        with mldiag.run(name="search", config={{"data": 1}}) if {wrapped} else contextlib.nullcontext():
            with {POOLS[pool]} as pool:
                list(pool.map(trial, range(4 if {wrapped} else 2)))
    """
    command = user.script(TRAIN, script)
    user.run(command) if wrapped else user.call(command)
    parent, children = family(user)
    assert (parent.last_metrics, parent.step) == ({}, None)
    assert (parent.name, parent.config) == (("search", {"data": 1}) if wrapped else ("train.py", {}))
    assert len(children) == (4 if wrapped else 2)
    for number in range(len(children)):
        child = children[f"t{number}"]
        assert (child.state, child.config["number"]) == ("succeeded", number)
        assert points(child) == flat(number, 4 + number)
        assert 0.03 <= child.last_metrics["step_time"] <= child.last_metrics["took"]


def test_a_subprocess_records_to_the_trial_that_started_it(user):
    user.script(TRAIN, "train(int(sys.argv[1]))", name="worker.py")
    script = """
    import concurrent.futures, subprocess, threading
    both = threading.Barrier(2)

    def trial(number):
        with mldiag.run(name=f"t{number}"):
            both.wait() if number else None
            subprocess.run([sys.executable, "worker.py", str(number)], check=True)

    trial(0)
    list(concurrent.futures.ThreadPoolExecutor(2).map(trial, [1, 2]))
    """
    user.run(user.script(script))
    _, children = family(user)
    assert {name: points(run) for name, run in children.items()} == {f"t{n}": flat(n, 3) for n in range(3)}


def test_a_shell_loop_with_a_kill_a_restart_and_a_cancelled_end(user):
    script = """
    with mldiag.run(name=sys.argv[1]):
        train(1)
        if sys.argv[2] == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        if sys.argv[2] == "wait":
            print("waiting", flush=True)
            time.sleep(100)
    """
    python = " ".join(user.script(TRAIN, script))
    loop = f"{python} killed die; {python} again die; {python} again end; exec {python} last wait"
    job = user.start(user.wrapped(["sh", "-c", loop]))
    assert job.stdout.readline() == "waiting\n"
    wait_for(lambda: {run.name: run.state for run in user.runs()}.get("killed") == "failed")
    job.send_signal(signal.SIGTERM)
    job.communicate()
    _, children = family(user)
    states = {name: child.state for name, child in children.items()}
    assert states == {"killed": "failed", "again": "succeeded", "last": "cancelled"}


RANKS = """
import subprocess
if len(sys.argv) == 1:
    ranks = [subprocess.Popen([sys.executable, __file__, rank]) for rank in "01"]
    sys.exit(max(rank.wait() for rank in ranks))
for fold in range({folds}):
    with mldiag.run(name=f"fold-{{fold}}", config={{"local_rank": sys.argv[1]}}):
        if not fold:
            time.sleep(0.7)  # the agent sees both blocks before either knows its rank
            os.environ.update(RANK=sys.argv[1], WORLD_SIZE="2")
        train(10 * fold + int(sys.argv[1]))
"""


@pytest.mark.parametrize("folds", [1, 2])
def test_the_ranks_of_one_job_are_one_experiment_also_if_they_learn_their_rank_late(user, folds):
    user.run(user.script(TRAIN, RANKS.format(folds=folds)), env={"MLDIAG_SHIP_INTERVAL": "200ms"})
    parent, children = family(user)
    assert len(children) == (0 if folds == 1 else 2)
    for fold, run in enumerate([children["fold-0"], children["fold-1"]] if children else [parent]):
        assert run.config == {"local_rank": "0"}
        assert [points(run, rank=rank) for rank in (0, 1)] == [flat(10 * fold + r, 3) for r in (0, 1)]


def test_hosts_agree_on_the_ids_of_their_children(user):
    script = user.script(
        TRAIN, "for fold in 'ab':\n    with mldiag.run(name=fold): train(int(os.environ['RANK']))"
    )
    hosts = [
        user.start(
            user.wrapped(script, "--run-id", "shared", "--attempt", "one"),
            env={"RANK": rank, "WORLD_SIZE": "2", "SLURMD_NODENAME": f"node{rank}"},
        )
        for rank in "01"
    ]
    assert [host.wait() for host in hosts] == [0, 0]
    _, children = family(user)
    for child in children["a"], children["b"]:
        assert [host.name for host in child.hosts] == ["node0", "node1"]
        assert points(child, rank=1) == flat(1, 3)


def test_a_child_that_diverges_is_marked_and_does_not_stop_the_others(user):
    script = """
    for name, loss in [("good", 1.0), ("diverged", float("nan")), ("later", 2.0)]:
        with mldiag.run(name=name):
            train(loss, steps=6, pause=0.08)
    """
    env = {"MLDIAG_SHIP_INTERVAL": "200ms", "MLDIAG_STOP_ON": "non_finite_loss"}
    done = user.run(user.script(TRAIN, script), env=env)
    _, children = family(user)
    alerted = [name for name, run in children.items() if "non_finite_loss" in {e["kind"] for e in run.events}]
    assert alerted == ["diverged"] and children["later"].step == 5
    assert ["in diverged, loss is NaN" in line for line in warnings_in(done.stderr)] == [True]


def test_sync_delivers_the_children_of_a_killed_agent(user):
    script = """
    for number in range(4):
        with mldiag.run(name=f"t{number}", config={"number": number}):
            train(number)
            if number in (1, 3):
                print(flush=True)
                sys.stdin.readline()
    """
    job = user.start(
        user.wrapped(user.script(TRAIN, script)), stdin=-1, env={"MLDIAG_SHIP_INTERVAL": "200ms"}
    )
    job.stdout.readline()
    wait_for(lambda: len(user.runs()) == 3)
    job.send_signal(signal.SIGSTOP)
    print(file=job.stdin, flush=True)
    job.stdout.readline()
    os.killpg(job.pid, signal.SIGKILL)
    job.wait()
    wait_for(lambda: [each["state"] for each in user.json("sync")] == ["delivered"])
    parent, children = family(user)
    assert (parent.state, parent.config, parent.last_metrics) == ("lost", {}, {})
    assert [children[f"t{n}"].state for n in range(4)] == ["succeeded"] * 3 + ["lost"]
    assert [points(children[f"t{n}"]) for n in range(4)] == [flat(n, 3) for n in range(4)]


def test_a_trials_own_event_files_are_its_curves(user):
    script = """
    from tensorboardX import SummaryWriter
    shared = SummaryWriter("logs/shared")
    for number in range(2):
        with mldiag.run(name=f"t{number}"), SummaryWriter(f"logs/{number}") as writer:
            for step in range(3):
                writer.add_scalar("loss", number, step)
                shared.add_scalar("accuracy", number, step)
    shared.close()
    """
    user.run(user.script(script))
    parent, children = family(user)
    assert parent.last_metrics == {}
    for number in range(2):
        child = children[f"t{number}"]
        assert points(child) == points(child, "accuracy") == flat(number, 3)


OPTUNA = """
import optuna, threading, torch
optuna.logging.set_verbosity("ERROR")
both = threading.Barrier(2)

def objective(trial):
    width = trial.suggest_int("width", 10 + trial.number, 10 + trial.number)
    weight = torch.ones(1, requires_grad=True)
    optimizer = torch.optim.SGD([weight], lr=0.1)
    with mldiag.run(config={"extra": trial.number}):
        for step in range(4):
            both.wait()
            weight.sum().backward()
            optimizer.step()
        metrics.record({"width": width})
        trial.report(0.5, 3)
        if trial.number == 1:
            raise optuna.TrialPruned
    if trial.number == 2:
        raise ValueError("no good")
    return width

study = optuna.create_study(direction="maximize")
study.optimize(objective, n_trials=4, n_jobs=2, catch=[ValueError])
batch = [study.ask(), study.ask()]
for trial in batch:
    study.tell(trial.number, trial.suggest_int("width", trial.number, trial.number))
"""


def test_optuna_trials_need_no_edit(user):
    done = user.run(user.script(OPTUNA))
    parent, children = family(user)
    assert (parent.config, parent.last_metrics, warnings_in(done.stderr)) == ({}, {}, [])
    trials = [children[f"trial-{number}"] for number in range(6)]
    assert [(trial.state, trial.attempt().error) for trial in trials[:4]] == [
        ("succeeded", None),
        ("cancelled", "pruned by Optuna"),
        ("failed", "ValueError: no good"),
        ("succeeded", None),
    ]
    for number, trial in enumerate(trials[:4]):
        assert trial.config == {"width": 10 + number, "extra": number}
        assert (trial.last_metrics["width"], len(trial.series("step_time")) in (3, 4)) == (10 + number, True)
        assert (trial.step, points(trial, "intermediate_value")) == (3, [(3, 0.5)])
    assert [trial.last_metrics.get("value") for trial in trials] == [10, 0.5, None, 13, 4, 5]
    assert [trial.config for trial in trials[4:]] == [{"width": 4}, {"width": 5}]
    assert "trial-3 (best)" in done.stderr


def test_the_jobs_of_a_hydra_multirun_need_no_edit(user):
    (user.folder / "config.yaml").write_text("rate: 0\nmodel: {depth: 2}\n")
    script = """
    import hydra

    @hydra.main(config_path=".", config_name="config", version_base=None)
    def main(config):
        train(config.rate)
        assert config.rate != 3, "too high"
        return config.rate / 2

    main()
    """
    command = user.script(TRAIN, script)
    wrapped = user.run([*command, "--multirun", "rate=1,2,3"], check=False)
    parent, children = family(user)
    assert (wrapped.returncode, parent.state, parent.config, parent.last_metrics) == (1, "failed", {}, {})
    for rate in (1, 2, 3):
        child = children[f"rate={rate}"]
        assert (child.config, points(child)) == ({"rate": rate, "model": {"depth": 2}}, flat(rate, 3))
        assert (child.state, child.last_metrics.get("value")) == (
            ("failed", None) if rate == 3 else ("succeeded", rate / 2)
        )
    user.run([*command, "rate=1"])
    assert (len(user.runs()), points(user.latest())) == (5, flat(1, 3))


def test_a_profile_that_is_asked_for_in_a_later_child_is_the_tasks(user):
    script = """
    for name in ("first", "second"):
        with mldiag.run(name=name):
            train(1)
            while name == "second" and not os.path.exists("stop"):
                train(2, pause=0.02)
    """
    job = user.start(user.wrapped(user.script(TRAIN, script)))
    wait_for(lambda: len(user.runs()) == 3)
    assert "Profile its task's run" in user.mldiag("capture", "second", "--steps", "2", check=False).stderr
    profile = user.json("capture", "latest", "--duration", "200ms", "--wait")
    (user.folder / "stop").touch()
    job.communicate()
    assert (profile["state"], [each.id for each in user.latest().profiles]) == ("done", [profile["id"]])


@pytest.mark.parametrize("processes", [1, 3])
def test_processes_that_train_without_a_block_are_one_run_that_says_so(user, processes):
    script = user.script("""
        for step in mldiag.steps(range(5)):
            metrics.record("loss", step)
    """)
    done = user.run(["sh", "-c", f'for n in $(seq {processes}); do "$@" & done; wait', "sh", *script])
    (run,) = user.runs()
    assert len(run.series("loss")) == 5 * processes
    assert ("3 processes each made training steps" in done.stderr) == bool(run.step_note) == (processes > 1)
