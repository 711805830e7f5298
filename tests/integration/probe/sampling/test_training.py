"""What the sampler does to a job and stores of it, on loops without a framework."""

import os

import pytest

import mldiag
from mldiag.analysis.findings.stored import stack_samples
from tests.support.user import wait_for, warnings_in

LOOP = """
    def batches():
        for number in range(30):
            yield sum(range(10)) + len([each for each in range(400_000)])
    for batch in mldiag.steps(batches()):
        time.sleep(0.001)
"""


def test_the_job_keeps_its_switch_interval_its_threads_and_its_forks(user):
    script = user.script("""
        import threading
        from mldiag.probe.switch_interval import in_effect
        sys.setswitchinterval(0.007)
        before = sys.getswitchinterval()
        with mldiag.run():
            for step in mldiag.steps(range(40)):
                sum(each for each in range(300_000))
                if not os.fork():
                    seen = sys.getswitchinterval()
                    while in_effect() != before:  # the fork's own probe shortens it while it is at work
                        time.sleep(0.01)
                    os._exit(seen != before)
                assert os.wait()[1] == 0
        print(in_effect() == sys.getswitchinterval() == before, threading.active_count())
    """)
    done = user.call(script)
    assert (done.stdout, warnings_in(done.stderr)) == ("True 1\n", [])
    assert mldiag.explain(user.latest()).source == "samples"


def test_what_mldiag_steps_iterates_over_is_input_and_the_body_is_no_waste(user):
    user.run(user.script(LOOP, "time.sleep(1)"))
    found = mldiag.explain(user.latest())
    assert [(each.kind, each.where.function) for each in found.findings] == [("input", "batches")]
    assert "python" not in found.step


@pytest.mark.parametrize(
    "body",
    ["for _ in range(100): os.getcwd(), [0 for _ in range(5000)]", "sum(range(5_000_000))"],
    ids=["between quick system calls", "in one long call"],
)
def test_slow_python_is_not_put_on_the_line_after_it(user, body):
    code = f"""
        def parse():
            {body}
        def pause():
            time.sleep(0.001)
        def batches():
            until = time.monotonic() + 2
            while time.monotonic() < until:
                yield parse(), pause()
        for batch in mldiag.steps(batches()):
            time.sleep(0.001)
    """
    user.run(user.script(code))
    assert mldiag.explain(user.latest()).findings[0].where.function == "parse"


def test_the_setting_switches_it_off_and_the_explanation_says_so(user):
    user.run(user.script(LOOP), env={"MLDIAG_SAMPLE_STACKS": "0"})
    found = mldiag.explain(user.latest())
    assert (found.step, found.findings, stack_samples(user.latest())) == ({}, [], [])
    assert "sample_stacks" in found.notes[0]


def test_neither_a_secret_in_a_path_nor_the_source_is_stored(user):
    secret = "k3Yq8Zw1Lm5Tn7Rb2Vc9"
    script = user.script(
        LOOP.replace("time.sleep(0.001)", "time.sleep(0.001), 'only-in-the-source'"), name="t.py"
    )
    (user.folder / secret).mkdir()
    (user.folder / "t.py").rename(user.folder / secret / "t.py")
    user.run([script[0], f"{secret}/t.py"], env={"SERVICE_TOKEN": secret})
    assert mldiag.explain(user.latest()).findings[0].where.file.endswith("/***/t.py")
    assert secret.encode() not in user.stored_bytes() and b"only-in-the-source" not in user.stored_bytes()


def test_a_job_that_is_killed_keeps_the_samples_of_its_earlier_seconds(user):
    loop = """
        def batches():
            while not os.path.exists("seen"):
                time.sleep(0.02)
                yield
            os.kill(os.getpid(), signal.SIGKILL)
        for batch in mldiag.steps(batches()): pass
    """
    job = user.start(user.wrapped(user.script(loop)))
    wait_for(lambda: user.runs() and mldiag.explain(user.latest()).findings, what="a finding while it runs")
    (user.folder / "seen").touch()
    log = job.communicate()[1]
    assert log.index("of a step waits for input") < log.index("verdict")


def test_a_file_name_that_is_not_utf8_is_stored_as_text(user):
    user.run(user.script(LOOP, name=os.fsdecode(b"caf\xe9.py")), errors="replace")
    assert mldiag.explain(user.latest()).findings[0].where.file.endswith(r"caf\udce9.py")


def test_a_garbage_collection_that_lets_the_job_run_on_cannot_spoil_the_reading_of_its_stack(user):
    # On Python 3.11, making a frame's object may start a collection, and the frame may be gone after it.
    script = user.script("""
        import gc, threading
        from mldiag.probe.stacks.thread_stacks import job_threads
        def shallow(depth): return shallow(depth - 1) if depth else time.sleep(1e-5)
        def wide(depth, a=1, b=2, c=3, d=4): return wide(depth - 1) if depth else time.sleep(1e-5)
        def read():
            for _ in range(3000):
                assert all(hasattr(code, "co_name") for each in job_threads() for code, _ in each.calls)
            print("read")
        def let_go(*_):
            if threading.current_thread() is reader: time.sleep(1e-4)
        reader = threading.Thread(target=read)
        gc.collect(), gc.freeze(), gc.set_threshold(20), gc.callbacks.append(let_go)
        reader.start()
        while reader.is_alive():
            shallow(60), wide(60)
        print(gc.isenabled())
    """)
    assert user.call(script).stdout == "read\nTrue\n"
