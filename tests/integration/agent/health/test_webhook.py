"""Alerts of real jobs reach a webhook."""

import signal

from tests.support.user import warnings_in
from tests.support.webhook import PATH, webhook

DIVERGES = """
    for step in mldiag.steps(range(int(sys.argv[1]))):
        metrics.record("loss", 1.0 if step < 5 else float("nan"))
        time.sleep(0.01)
"""


def test_a_block_can_ask_to_be_stopped_when_it_diverges(user):
    script = user.script("mldiag.run(stop_on='nan').__enter__()", DIVERGES)
    with webhook() as (url, bodies):
        done = user.call([*script, "10000"], env={"MLDIAG_WEBHOOK_URL": url}, check=False)
    assert (done.returncode, user.ended().state, len(bodies)) == (-signal.SIGTERM, "failed", 1)
    assert "verdict: numerical" in done.stderr


def test_an_alert_is_sent_once_after_a_refusal_and_the_address_is_never_kept(user):
    script = user.script(
        DIVERGES, "print(os.environ['MLDIAG_WEBHOOK_URL']); os.system('cp -r xdg/state seen 2>&1')"
    )
    with webhook(429) as (url, bodies):
        done = user.run(
            [*script, "10"], env={"MLDIAG_WEBHOOK_URL": url, "MLDIAG_CONSOLE_URL": "http://console.test"}
        )
    run = user.latest()
    assert (len(bodies), bodies[0] == bodies[1], warnings_in(done.stderr)) == (2, True, [])
    assert {key: bodies[0][key] for key in ("kind", "message", "run_id", "url")} == {
        "kind": "non_finite_loss",
        "message": "loss is NaN at step 5 on rank 0",
        "run_id": run.id,
        "url": f"http://console.test/runs/{run.id}",
    }
    assert list(user.folder.glob("seen/**/job.json"))
    assert PATH.encode() not in user.stored_bytes(user.store, user.folder / "seen")


def test_slacks_format_keeps_a_name_from_pinging_a_channel_and_a_refusal_costs_one_warning(user):
    with webhook(404) as (url, bodies):
        variables = {"MLDIAG_WEBHOOK_URL": url, "MLDIAG_WEBHOOK_FORMAT": "slack"}
        done = user.run([*user.script(DIVERGES), "10"], "--name", "<!channel>", env=variables)
    (body,) = bodies
    assert set(body) == {"text", "mrkdwn"} and body["text"].startswith("&lt;!channel&gt; on ")
    assert warnings_in(done.stderr) == ["mldiag: warning: the webhook did not take an alert: it answered 404"]
