"""What an instance shows: chosen runs, a pipeline run, and a task whose location changes."""

import time
from pathlib import Path

from tests.support.console import curve
from tests.support.instance_records import records
from tests.support.instances import finished, processes_of, wait_until_gone
from tests.support.stored import Member, Writer, console_client, task
from tests.support.user import wait_for


def shown(client, address):
    return {name.removesuffix("/a1"): points for name, points in curve(address, get=client.get).items()}


def test_chosen_runs_share_one_instance_in_any_order(user):
    finished(user.store, "base", 1.0)
    finished(user.store, "a/b c", 2.0, name="wide net")
    finished(user.store, "left-out")
    with console_client() as client:
        address = client.get("/tensorboard?run=base&run=a~2Fb~20c").url
        assert shown(client, address) == {"base": {7: 1.0}, "wide-net": {7: 2.0}}
        assert client.get("/tensorboard?run=a~2Fb~20c&run=base&run=base").url.path == address.path
        (listed,) = client.get("/api/v1/instances").json()["instances"]
        assert (listed["shows"], listed["title"]) == ("runs", "base, wide net")
        assert client.get(f"/{listed['link']}").url.path == address.path

        assert "Waiting for the run to start" in client.get("/tensorboard?run=base&run=later").text
        too_many = "&".join(f"run=r{number}" for number in range(201))
        for query in ("", "run=", "run=base&pipeline_run_of=base", "pipeline_run_of=base", too_many):
            assert client.get(f"/tensorboard?{query}").status_code == 400, query


def test_a_sweeps_runs_are_named_by_their_config_and_keep_those_names_while_it_runs(user):
    for run_id, rate in (("a", 0.1), ("b", 0.01), ("c", "../[x]*"), ("d", "../(x)?")):
        finished(user.store, run_id, name="train.py", config={"lr": rate, "output_dir": f"/data/{run_id}"})
    link, names = "/tensorboard?run=a&run=b&run=c&run=d", {"lr=0.1", "lr=0.01", "lr=..-x", "lr=..-x-2"}
    with console_client() as client:
        assert set(shown(client, client.get(link).url)) == names
        (listed,) = client.get("/api/v1/instances").json()["instances"]
        assert listed["title"] == "train.py: lr=0.1, lr=0.01, lr=../[x]* and 1 more"

        client.patch("/api/v1/runs/a", json={"name": "winner"}).raise_for_status()
        assert set(shown(client, client.get(link).url)) == names
        client.patch(f"/api/v1/instances/{listed['id']}", json={"state": "stopped"}).raise_for_status()
        assert set(shown(client, client.get(link).url)) == names - {"lr=0.1"} | {"winner"}


def test_a_pipeline_run_gains_the_tasks_that_start_later(user):
    first = finished(user.store, task=task("vision", "prepare"), loss=1.0)
    finished(user.store, task=task("vision", "prepare", "another night"))
    with console_client(Member("ada", reads=["vision"])) as client:
        address = client.get(f"/tensorboard?pipeline_run_of={first.run_id}").url
        assert shown(client, address) == {"vision.prepare": {7: 1.0}}

        later = Writer(user.store, task=task("vision", "train")).record([0], {"loss": [3.0]})
        wait_for(lambda: shown(client, address).get("vision.train") == {0: 3.0}, what="the later task")
        later.record([1], {"loss": [2.0]}).end()
        wait_for(lambda: shown(client, address)["vision.train"] == {0: 3.0, 1: 2.0}, what="its next point")

        mapped = [
            finished(user.store, task=task("vision", "tune", index=at), config={"lr": at}) for at in (1, 2)
        ]
        wait_for(
            lambda: any(", lr=" in name for name in shown(client, address)), what="a mapped task's label"
        )

        same = client.post("/api/v1/instances", json={"pipeline_run_of": later.run_id}).json()
    assert (f"/{same['url']}", same["title"]) == (address.path, "vision / nightly")
    assert {run["id"] for run in same["runs"]} == {each.run_id for each in (first, later, *mapped)}


def test_a_rerun_in_another_location_replaces_the_instance_and_both_stay_reachable(user):
    old, new, newest = (user.folder / "team" / name for name in ("old", "new", "newest"))
    tonight, began = task("vision"), time.time()

    def rerun(store, of, number, loss):
        attempt = f"t{number}" if number < 3 else "try-3-t3"  # as Airflow names them
        fields = {"attempt": attempt, "try_number": number, "started_at": began + loss}
        return finished(store, task=of, loss=loss, home=user.store, **fields).run_id

    with console_client(allowed_stores=[user.folder / "team"], viewers_per_user=1) as client:

        def click(link):
            points = curve(client.get(link).url, get=client.get)
            (instance,) = records(user.folder)
            return instance, points

        link = f"/runs/{rerun(old, tonight, 1, 1.0)}/tensorboard"
        first, _ = click(link)
        running = processes_of(first)
        rerun(old, tonight, 2, 2.0)
        assert click(link)[0].id == first.id

        rerun(new, tonight, 3, 3.0)
        second, points = click(link)
        assert second.id != first.id and second.directories == [f"{new}/runs/{tonight.run_id}/tensorboard"]
        assert points == {f"try-{number}-t{number}": {7: number} for number in (1, 2, 3)}
        wait_until_gone(running)
        assert not Path(first.folder).exists()
        assert click(f"{link}?try=1")[0].id == second.id

        third, points = click(
            f"/runs/{rerun(newest, task('vision', 'train', 'next night'), 1, 4.0)}/tensorboard"
        )
        assert third.directories[0].startswith(str(newest)) and points == {"try-1-t1": {7: 4.0}}

    with console_client(allowed_stores=[user.folder / "team"]) as client:
        assert len(curve(client.get(link).url, get=client.get)) == 3
        assert third.id in [each.id for each in records(user.folder)]  # the older never displaces the newer
    with console_client() as client:  # these settings allow neither location
        assert client.get("/api/v1/instances").json()["instances"] == []
        assert client.get(f"/{third.address}data/runs").status_code == 502


def test_a_new_summary_directory_replaces_it_too(user):
    def rerun(folder):
        user.run(user.script("metrics.record('loss', 1)"), "--run-id", "r", "--summary-dir", folder)
        with console_client() as client:
            return client.post("/api/v1/instances", json={"runs": ["r"]}).json()["id"]

    assert rerun("logs") != rerun("other-logs")
    assert len(records(user.folder)) == 1
