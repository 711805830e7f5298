"""The stored log of a real job holds the lines that its verdict quotes."""

from tests.support.agent_helpers import accounted_bytes


def test_a_real_jobs_verdict_quotes_lines_that_its_log_holds(user):
    script = user.script("""
        for n in range(200):
            sys.stdout.write(f"row {n:03} {'x' * 91}\\n" * 1000)
            if n == 100:
                print("RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB")
        sys.exit(1)
    """)
    with (user.folder / "out").open("wb") as out:
        user.run(script, stdout=out, env={"MLDIAG_LOG_LIMIT": "1MB"}, check=False)
    lines = [line.text for line in user.latest().logs()]
    verdict = user.json("diagnose", "latest")
    assert verdict["cause"] == "device_oom" and verdict["evidence"][0] in lines
    assert accounted_bytes(lines) == (user.folder / "out").stat().st_size
