"""An interpreter starts with a small part of the probe, and loads the rest whenever it comes to need it."""

import json
import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

from mldiag.agent.health.stacks import StackCollector
from tests.support.user import ROOT, wait_for, warnings_in

SECRET = "s3cr3t-0f-th3-j0b"
LOADED = "import sys; loaded = lambda: 'mldiag.probe.current' in sys.modules\n"
# It is busy until it is told to stop, and imports nothing, not even threading. A turn outlasts the switch
# interval, or else the time until another thread first gets the GIL would be a matter of luck.
BUSY = """
    import os
    def spin():
        print(os.environ["MLDIAG_RUN_SPOOL"], flush=True)
        while not os.path.exists("stop"):
            for _ in range(1_000_000): pass
            each_turn()
    spin()
"""


def interpreters():
    """This Python, and the oldest and newest others that the probe supports."""
    found = {}
    for minor in range(8, 16):
        name = f"python3.{minor}"
        paths = [*Path.home().glob(f".pyenv/versions/*/bin/{name}"), shutil.which(name)]
        if path := next((each for each in paths if each and "shims" not in str(each)), None):
            found[minor] = path
    others = (
        {found[minor] for minor in (min(found), max(found)) if minor != sys.version_info[1]} if found else ()
    )
    return [sys.executable, *sorted(map(str, others))]


@pytest.fixture(params=interpreters(), ids=os.path.basename)
def python(request, user):
    """An interpreter without ``.pth`` files, which would import modules of their own."""
    user.call([request.param, "-m", "venv", "--without-pip", "empty"])
    return user.folder / "empty/bin/python"


def script(user, *parts, name="train.py"):
    return user.script(*parts, name=name, prelude=LOADED)[1]


def test_only_built_in_modules_are_imported_up_to_the_exit(user, python):
    def imported(done):
        return {line.split("|")[-1].strip() for line in done.stderr.splitlines() if "import time:" in line}

    code = "import os, sys; os.environ['API_TOKEN'] = 'abc123def456'; print(*sys.builtin_module_names)"
    command = ["env", f"DB_PASSWORD={SECRET}", python, "-X", "importtime", "-c", code]
    bare, attached = user.call(command), user.run(command)
    added = imported(attached) - imported(bare) - {*bare.stdout.split(), "__future__", "io"}
    assert {name.partition(".")[0] for name in added} == {"mldiag"}
    assert "mldiag.probe.startup.first_stage" in added and len(added) < 25


def test_argparse_loads_the_probe_only_when_it_is_used(user):
    code = """
        import argparse, json, logging, multiprocessing, subprocess, threading
        print(loaded())
        parser = argparse.ArgumentParser()
        parser.add_argument("--rate", default=3)
        print(parser.parse_args().rate, loaded())
    """
    assert user.run([sys.executable, script(user, code)]).stdout == "False\n3 True\n"
    assert user.latest().config == {"rate": 3}


def test_secrets_are_masked_and_crashes_are_kept_without_the_probe(user):
    code = f"""
        import os
        os.environ["MY_PASSWORD"] = 'quote"back\\\\slash-é-4711'
        os.environ["STORAGE"] = "postgres://trainer:{SECRET}2@db/x"
        print(os.environ["DB_PASSWORD"], os.environ["MY_PASSWORD"], "{SECRET}2", "reporting", loaded())
        def crash(): os.kill(os.getpid(), {signal.SIGSEGV:d})
        crash()
    """
    # The shell sets these, so the agent has not seen them. A password that is a user's name stays readable.
    variables = f"DB_PASSWORD={SECRET}1 DB_USER=reporting PGPASSWORD=reporting"
    (user.folder / "job.sh").write_text(f'ulimit -c 0; {variables} exec "$@"')
    done = user.run(["sh", "job.sh", sys.executable, script(user, code)], check=False)
    stored = user.stored_bytes()
    assert done.returncode == -signal.SIGSEGV and b"*** *** *** reporting False" in stored
    assert b"in crash" in stored


def test_a_secret_is_remembered_for_the_probe_and_a_long_one_is_masked(user):
    code = f"""
        import os
        os.environ["API_KEY"] = "{SECRET}"
        os.environ.clear()
        print(loaded())
        os.environ["LONG_TOKEN"] = long = "".join(f"x{{n}}Y" for n in range(2000))
        print(long)
        from mldiag.metrics import record
        from mldiag.probe.startup.environment_watch import masker
        record("loss", len(masker.known("{SECRET}")))
    """
    assert user.run([sys.executable, script(user, code)]).stdout.startswith("False\n")
    assert user.latest().last_metrics == {"loss": 3} and b"x1000Y" not in user.stored_bytes()


@pytest.mark.parametrize("loads", ["import mldiag", "import argparse; argparse.ArgumentParser()"])
def test_a_late_load_leaves_the_jobs_modules_with_standard_names_alone(user, python, loads):
    (user.folder / "later").mkdir()
    for name in ("queue", "dataclasses", "later/json", "later/weakref"):
        (user.folder / f"{name}.py").write_text(f"print('their {name}')")
    code = f"""
        import builtins, queue
        theirs, real = queue, builtins.__import__
        sys.path.insert(0, "later")
        {loads}
        import dataclasses, json, queue, weakref
        from mldiag import metrics
        metrics.record("loss", 1)
        print(queue is theirs, builtins.__import__ is real, "json.decoder" in sys.modules)
    """
    if "argparse" in loads:  # from Python 3.14 it imports dataclasses itself
        (user.folder / "dataclasses.py").unlink()
    done = user.run([python, script(user, code)])
    theirs = ["queue", *["dataclasses"] * ("argparse" not in loads), "later/json", "later/weakref"]
    assert done.stdout.splitlines() == [*(f"their {name}" for name in theirs), "True True False"]
    assert (warnings_in(done.stderr), user.latest().last_metrics) == ([], {"loss": 1})


def test_a_busy_script_answers_for_its_stacks_and_is_left_as_it_was(user, python):
    (user.folder / "queue.py").write_text("theirs = True")
    before = """
        def each_turn():
            import queue
            queue.theirs
    """
    after = """
        import threading, time
        from mldiag.probe.switch_interval import in_effect
        assert sys.getswitchinterval() == 0.005
        while in_effect() != 0.005:  # the probe's thread shortens it while it is at work
            time.sleep(0.01)
        print(threading.current_thread() is threading.main_thread())
        threading.Thread(target=lambda: (threading.main_thread().join(), print("joined"))).start()
    """
    job = user.start(user.wrapped([python, script(user, before, BUSY, after)]))
    spool = Path(job.stdout.readline().strip())
    (stack,) = wait_for(StackCollector(spool).collect, what="an answer")
    (user.folder / "stop").touch()
    assert "Thread MainThread" in stack.text and "spin" in [call[2] for call in stack.calls]
    assert (job.communicate(timeout=60)[0], job.returncode) == ("True\njoined\n", 0)


def test_a_script_that_forks_all_the_time_can_be_loaded_beside(user, python):
    forks = """
        def each_turn():
            if not (child := os.fork()):
                import dataclasses, json, mldiag.metrics
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
    """
    job = user.start(user.wrapped([python, "-W", "always", script(user, forks, BUSY)]))
    collector, parent = StackCollector(Path(job.stdout.readline().strip())), ["<module>", "spin"]
    wait_for(lambda: any([call[2] for call in each.calls][:2] == parent for each in collector.collect()))
    (user.folder / "stop").touch()
    _, stderr = job.communicate(timeout=60)
    assert job.returncode == 0 and "multi-threaded" not in stderr and "Traceback" not in stderr, stderr


def test_a_capture_goes_to_the_script_and_not_to_its_wrapper_that_had_loaded_the_probe(user):
    slow_disk = """
        import time
        class SlowDisk:
            def find_spec(self, name, *_):
                time.sleep(name == "mldiag.probe.recording.recorder")
        sys.meta_path.insert(0, SlowDisk())
        each_turn = int
    """
    inner = script(user, slow_disk, BUSY)
    wrapper = script(
        user, f"import mldiag, subprocess; subprocess.run([sys.executable, {inner!r}])", name="w.py"
    )
    job = user.start(user.wrapped([sys.executable, wrapper]))
    job.stdout.readline()
    wait_for(user.runs)
    user.mldiag("capture", "latest", "--duration", "300ms", "--wait")
    (user.folder / "stop").touch()
    job.communicate(timeout=60)
    (stacks,) = user.store.rglob("*.stacks.txt")
    assert "(train.py)" in stacks.read_text().partition("\n")[0]


# It keeps the GIL from before it is asked until well after the others have answered.
SLOW_TO_ANSWER = """
    import ctypes, os
    def each_turn():
        if not os.path.exists("held"):
            wait = "touch held; until ls $MLDIAG_RUN_SPOOL/{answers}; do sleep 0.1; done; sleep 1.5"
            ctypes.PyDLL(None).system(f"exec >/dev/null 2>&1; {{wait}}".encode())
"""
WRAPPER = "import mldiag, subprocess; subprocess.run([sys.executable, 'train.py'])"


@pytest.mark.parametrize("first", ["", "import mldiag"], ids=["unloaded", "loaded"])
def test_a_capture_waits_for_a_script_that_is_slow_to_answer(user, first):
    script(user, first, SLOW_TO_ANSWER.format(answers="captures/*/offers/*.json"), BUSY)
    job = user.start(user.wrapped([sys.executable, script(user, WRAPPER, name="w.py")]))
    wait_for(lambda: (user.folder / "held").exists() and user.runs())
    user.mldiag("capture", "latest", "--duration", "300ms", "--wait")
    (user.folder / "stop").touch()
    job.communicate(timeout=60)
    (stacks,) = user.store.rglob("*.stacks.txt")
    assert "(train.py)" in stacks.read_text().partition("\n")[0]


def test_the_stacks_include_a_script_that_is_slow_to_answer(user):
    script(user, SLOW_TO_ANSWER.format(answers="stacks/*.answer"), BUSY)
    job = user.start(user.wrapped([sys.executable, script(user, WRAPPER, name="w.py")]))
    spool = Path(job.stdout.readline().strip())
    wait_for((user.folder / "held").exists)
    stacks = StackCollector(spool).collect()
    (user.folder / "stop").touch()
    job.communicate(timeout=60)
    assert sorted("(train.py)" in each.text for each in stacks) == [False, True]


def test_a_capture_by_the_clock_loads_the_probe(user):
    job = user.start(
        user.wrapped(
            [sys.executable, script(user, "each_turn = int", BUSY)], "--profile", "after 0s for 200ms"
        )
    )
    wait_for(lambda: [each for run in user.runs() for each in run.profiles if each.state == "done"])
    (user.folder / "stop").touch()
    job.communicate(timeout=60)
    assert "in spin" in next(user.store.rglob("*.stacks.txt")).read_text()


def test_the_switch_interval_is_short_throughout_a_capture_by_duration(user):
    code = """
        import os, time
        from mldiag.probe.switch_interval import in_effect
        def short_for(seconds):
            until = time.monotonic() + seconds
            while in_effect() < 0.001:
                assert sys.getswitchinterval() == 0.005
                if time.monotonic() > until:
                    return True
                time.sleep(0.01)
        import mldiag
        while not short_for(1): time.sleep(0.01)
        while in_effect() != 0.005: time.sleep(0.01)
    """
    job = user.start(user.wrapped([sys.executable, script(user, code)], "--profile", "after 0s for 4s"))
    job.communicate(timeout=60)
    assert job.returncode == 0


def test_a_signal_during_the_load_reaches_the_job_afterwards(user):
    code = """
        import os, signal
        class Signals:
            def find_spec(self, name, *_):
                if name == "mldiag.probe.recording.recorder":
                    signal.raise_signal(signal.SIGINT)
        sys.meta_path.insert(0, Signals())
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            import mldiag
        except KeyboardInterrupt:
            print("interrupted")
        import mldiag
        mldiag.metrics.record("loss", 1)
    """
    done = user.run([sys.executable, script(user, code)])
    assert (done.stdout, warnings_in(done.stderr)) == ("interrupted\n", [])
    assert user.latest().last_metrics == {"loss": 1}


def test_a_process_that_outlives_its_spool_loads_the_probe_silently(user):
    code = """
        import os
        spool = os.environ["MLDIAG_RUN_SPOOL"]
        os.rename(spool, spool + ".gone")
        import mldiag
        mldiag.metrics.record("loss", 1)
        os.rename(spool + ".gone", spool)
    """
    (user.folder / "spool/stacks").mkdir(parents=True)
    (user.folder / "spool/start.txt").write_text("1 inf")
    user.run(["true"])
    (links,) = user.spools.glob(".packages/*")
    variables = {"PYTHONPATH": str(links), "MLDIAG_RUN_SPOOL": str(user.folder / "spool")}
    assert user.call([sys.executable, script(user, code)], env=variables).stderr == ""
    assert [json.loads(line)[1] for line in (user.folder / "spool/exits.jsonl").open()] == [None]


def test_an_installation_without_bytecode_is_compiled_once_and_not_written_to(user):
    package = shutil.copytree(
        ROOT / "mldiag", user.folder / "mldiag", ignore=shutil.ignore_patterns("__pycache__")
    )
    code = "print(loaded(), sys.pycache_prefix, sys.dont_write_bytecode); import mldiag; print(loaded())"
    command = [sys.executable, "-m", "mldiag", "run", "--", sys.executable, script(user, code)]
    assert user.call(command, env={"PYTHONDONTWRITEBYTECODE": "1"}).stdout == "False None True\nTrue\n"
    assert not list(package.rglob("*.pyc")) and list(user.spools.rglob("first_stage.*.pyc"))
