"""Printed lines are stored live and through a kill, and a file stays a file for the job."""

import signal
import subprocess
import time

import pytest

from tests.support.user import MLDIAG, wait_for, warnings_in, without_ours

both_ways = pytest.mark.parametrize("wrapped", [True, False], ids=["wrapped", "sidecar"])

PRINTS = """
    print("first", time.time())
    sys.stdin.readline()
    print("last", time.time())
    os.kill(os.getpid(), signal.SIGKILL)
"""


def job(user, wrapped, body):
    if wrapped:
        return user.wrapped(user.script(body, prelude="import os, signal, stat, sys, time\n"))
    return user.script(f"import stat\nwith mldiag.run():{body}")


def texts(run):
    return [line.text for line in run.logs()]


@pytest.mark.parametrize(("wrapped", "mode"), [(True, None), (True, "w"), (True, "a"), (False, "w")])
def test_a_killed_scripts_prints_are_stored_live_with_their_own_times(user, wrapped, mode):
    with (user.folder / "out").open(mode or "w") as out:
        process = user.start(
            job(user, wrapped, PRINTS),
            stdin=-1,
            stdout=out if mode else -1,
            env={"MLDIAG_SHIP_INTERVAL": "0.2"},
        )
    wait_for(lambda: user.runs() and texts(user.latest()), what="the first line, while the job waits")
    seen_at = time.time()
    process.communicate("\n")
    first, last = (line for line in user.ended().logs() if line.stream == "stdout")
    assert process.returncode == -signal.SIGKILL
    assert (first.text.split()[0], last.text.split()[0]) == ("first", "last")
    assert float(first.text.split()[1]) <= first.time <= seen_at <= float(last.text.split()[1]) <= last.time


def test_a_file_that_the_job_chose_itself_and_the_time_after_a_block_keep_their_buffering(user):
    script = " ".join(user.script("print(sys.stdout.line_buffering)"))
    assert user.run(["sh", "-c", f"{script} > own; {script} | cat; cat own"]).stdout == "True\nFalse\n"
    block = user.script(
        "with mldiag.run(): print(sys.stdout.line_buffering)\nprint(sys.stdout.line_buffering)"
    )
    assert user.call(block).stdout == "True\nFalse\n"


USES_ITS_FILE = """
    print("a line", flush=True)
    for descriptor in (1, 2):
        os.fsync(descriptor)
        os.fdatasync(descriptor)
    print(stat.S_ISREG(os.fstat(1).st_mode), sys.stdout.tell(), os.fstat(1).st_size, flush=True)
    print("sync gives", os.system("sync /dev/stdout"), flush=True)
    sys.stdout.seek(len("before\\n"))
    print("A", end="", flush=True)
"""


@both_ways
@pytest.mark.parametrize("mode", ["w", "a"])
def test_a_job_may_sync_seek_and_stat_the_file_that_its_output_goes_to(user, wrapped, mode):
    with (user.folder / "out").open(mode) as out, (user.folder / "err").open(mode) as err:
        print("before", file=out, flush=True)
        user.call(job(user, wrapped, USES_ITS_FILE), stdout=out, stderr=err)
    lines = "a line\nTrue 14 14\nsync gives 0\n"
    written = "A" + lines[1:] if mode == "w" else lines + "A"
    assert (user.folder / "out").read_text() == "before\n" + written
    assert without_ours((user.folder / "err").read_bytes()) == b""
    assert texts(user.ended())[1:3] == ["True 14 14", "sync gives 0"]


def test_a_file_that_the_job_empties_is_followed_and_our_own_lines_are_left_out(user):
    script = user.script("""
        metrics.record("name", "not a number")
        print("one " * 30)
        sys.stdin.readline()
        os.system("echo two > /dev/stderr")
        print("three")
    """)
    with (user.folder / "out").open("w") as out:
        process = user.start(user.wrapped(script), stdin=-1, stdout=out, stderr=out)
    wait_for(lambda: "warning" in (user.folder / "out").read_text() and user.runs() and texts(user.latest()))
    process.communicate("\n")
    assert texts(user.ended()) == ["one " * 30, "two", "three"]


@pytest.mark.parametrize("redirect", [">", ">>"])
def test_runs_that_share_a_file_keep_their_own_logs(user, redirect):
    meet = "touch $0; until [ -e a ] && [ -e b ]; do sleep 0.05; done; seq -f $0%g 150000"
    both = f"""(for n in a b; do "$0" run --name $n -- sh -c '{meet}' $n & done; wait) {redirect} out"""
    user.call(["sh", "-c", both, MLDIAG])
    expected = {name: [f"{name}{n}" for n in range(1, 150_001)] for name in "ab"}
    assert {run.name: texts(run) for run in user.runs()} == expected
    assert (user.folder / "out").stat().st_size == 2 * sum(len(line) + 1 for line in expected["a"])


SLOW_RELAY = """
    import subprocess
    from mldiag.agent.process import relay

    relay._START_SECONDS = {limit}
    class Slow(subprocess.Popen):
        def __init__(self, words, **options):
            if "relay_process.py" in words:
                words = ["sh", "-c", 'sleep {delay}; exec "$@"', "sh", *words]
            super().__init__(words, **options)
    subprocess.Popen = Slow
"""
TRAINS = "from mldiag import metrics; metrics.record('loss', 3); print('trained')"


@both_ways
def test_a_relay_that_does_not_start_in_time_costs_only_the_log(user, wrapped):
    start = (
        f"from mldiag.cli import main; sys.argv[1:] = ['run', '--', sys.executable, '-c', {TRAINS!r}]; main()"
        if wrapped
        else f"with mldiag.run(): {TRAINS}"
    )
    done = user.call(user.script(SLOW_RELAY.format(limit=0.1, delay=1), start))
    run = user.ended()
    assert (done.stdout, run.state, run.series("loss").values) == ("trained\n", "succeeded", [3])
    assert len(warnings_in(done.stderr)) == 1
    assert any("output is not stored" in event["message"] for event in run.events)


def test_a_sidecar_that_starts_after_the_job_has_died_still_stores_it(user):
    """Its imports wait, as on a loaded machine. The output is more than a pipe holds."""
    (user.folder / "site").mkdir()
    (user.folder / "site/sitecustomize.py").write_text(
        "import os, sys, time\nreal = os.fork\n"
        "def fork():\n"
        "    pid = real()\n"
        "    while not pid and not os.path.exists('go'): time.sleep(0.05)\n"
        "    return pid\n"
        "if 'sidecar_process' in str(sys.argv): os.fork = fork; open('delayed', 'w')\n"
    )
    script = user.script("""
        with mldiag.run():
            metrics.record("loss", 3)
            for n in range(30_000): print(n)
            os._exit(1)
    """)
    nowhere = dict.fromkeys(("stdout", "stderr"), subprocess.DEVNULL)
    user.start(script, env={"PYTHONPATH": str(user.folder / "site")}, **nowhere).wait()
    (user.folder / "go").touch()
    run = user.ended()
    assert (user.folder / "delayed").exists()
    assert (run.state, run.series("loss").values, len(texts(run))) == ("failed", [3], 30_000)


def test_a_job_that_loads_a_jvm_is_left_its_crash_signals(user):
    (user.folder / "jpype.py").touch()
    script = user.script(
        "import faulthandler as f; print(f.is_enabled()); import jpype; print(f.is_enabled())"
    )
    assert user.run(script).stdout == "True\nFalse\n"
