"""What a real Prefect server shows of runs, and prefect.yaml with a real process worker for each pool."""

import json
import re
import runpy
import sqlite3
import sys
from contextlib import ExitStack, closing
from itertools import pairwise
from typing import get_args

import polars as pl
import pytest
import yaml
from filelock import FileLock
from prefect import flow
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import temporary_settings

import recpipe
from recpipe import deployments
from recpipe.base.stages import STAGES
from recpipe.release.notifications import WEBHOOK_URL_VARIABLE
from recpipe.store.runs.records import list_run_ids, load_run
from recpipe.store.workspace import Workspace
from tests.operations.prefect_site import PROJECT, PrefectSite
from tests.pipeline.shop import LEAN, make_shop_log
from tests.polling import wait_until
from tests.support import make_log, make_two_cluster_ratings, run_cli
from tests.webhook_server import serve_webhook

POOL_SETTINGS = {
    "input": {"interactions": "log.csv"},
    "model": {"name": "popular"},
    "graph": {"weighting": "binary"},
    "cluster": {"method": "none"},
    "worker": {"pool": "gpu"},
}
PUBLISHED_STATES = {
    "ingest": "Completed",
    "validate": "Completed",
    "split": "Completed",
    "impute": "Skipped",
    "graph": "Completed",
    "augment: ease": "Skipped",
    "train: ease": "Completed",
    "cluster: ease": "Skipped",
    "evaluate: ease": "Completed",
    "impute (refit)": "Skipped",
    "graph (refit)": "Completed",
    "augment: ease (refit)": "Skipped",
    "train: ease (refit)": "Completed",
    "cluster: ease (refit)": "Skipped",
    "export: ease": "Completed",
    "gate: ease": "Completed",
    "publish": "Completed",
}


@pytest.fixture(scope="module")
def shared_site(tmp_path_factory):
    with ExitStack() as stack:
        webhook = stack.enter_context(serve_webhook())
        site = PrefectSite(tmp_path_factory.mktemp("site"), stack, **{WEBHOOK_URL_VARIABLE: webhook.url})
        site.webhook = webhook
        document = yaml.safe_load((PROJECT / "prefect.yaml").read_text())
        document["deployments"][0]["schedules"][0]["active"] = False  # until the test of the schedule
        (site.directory / "prefect.yaml").write_text(yaml.safe_dump(document))
        site.start_server()
        site.start_workers("cpu", "gpu")
        assert site.start_command("deploy", "--all").wait() == 0
        yield site
        APILogWorker.drain_all()  # while the server is still running
        EventsWorker.drain_all()


@pytest.fixture
def site(shared_site):
    """The shared site, as the server of this process's runs."""
    shared_site.webhook.received.clear()
    with temporary_settings({"api.url": shared_site.url}):
        yield shared_site
    print(shared_site.log_path.read_text()[-20_000:])


def get_states(task_runs):
    """Return the state names by task run name, without the suffix that repeats any state but Completed and Failed."""
    states = {}
    for name, run in task_runs.items():
        suffix = "" if run["state_name"] in ("Completed", "Failed") else f" [{run['state_name'].lower()}]"
        assert name.endswith(suffix)
        states[name.removesuffix(suffix)] = run["state_name"]
    return states


def list_upstream_ids(task_run):
    return sorted(source["id"] for sources in task_run["task_inputs"].values() for source in sources)


def assert_chained(task_runs):
    assert all(list_upstream_ids(later) == [earlier["id"]] for earlier, later in pairwise(task_runs.values()))


def read_artifacts(site, flow_run_id):
    """Return the artifacts of a run on the workspace `My Shop`, by the last word of their keys."""
    artifacts = site.read_artifacts(flow_run_id)
    return {re.fullmatch("recpipe-my-shop-[0-9a-f]{6}-([a-z]+)", key)[1]: data for key, data in artifacts.items()}


def test_server_shows_published_cached_failed_held_and_adhoc_runs(site, tmp_path):
    workspace = tmp_path / "My Shop"

    @flow
    def run_in_flow(log, **options):
        return recpipe.run(log, model="ease", settings=LEAN, workspace=workspace, **options)

    published = recpipe.run(make_shop_log(9), model="ease", settings=LEAN, workspace=workspace, tags=["first", "ease"])
    flow_run = site.wait_for_flow_run(published.prefect_flow_run_id)
    assert (flow_run["name"], flow_run["state_name"]) == (f"My Shop-{published.run_id}", "Completed")
    assert sorted(flow_run["tags"]) == ["ease", "first"] and published.tags == ["first", "ease"]
    task_runs = site.wait_for_task_runs(flow_run["id"], len(PUBLISHED_STATES))
    assert list(get_states(task_runs).items()) == list(PUBLISHED_STATES.items())
    assert_chained(task_runs)
    assert "cluster.method is none" in task_runs["cluster: ease [skipped]"]["state"]["message"]
    log_text = site.wait_for_logs(flow_run["id"])
    assert f"ingest: {make_shop_log(9).height:,} rows" in log_text and "train, ease: done in" in log_text
    artifacts = read_artifacts(site, flow_run["id"])
    assert {row["metric"]: row["ease"] for row in artifacts["metrics"]} == published.metrics
    assert "refit" in [row["check"] for row in artifacts["quality"]] and published.report in artifacts["report"]

    cached = recpipe.run(make_shop_log(9), model="ease", settings=LEAN, workspace=workspace)
    flow_run = site.wait_for_flow_run(cached.prefect_flow_run_id)
    assert (flow_run["name"], flow_run["state_name"], cached.tags) == (f"My Shop-{cached.run_id}", "Cached", [])
    expected = {name: state.replace("Completed", "Cached") for name, state in PUBLISHED_STATES.items()}
    expected["publish"] = "Skipped"
    task_runs = site.wait_for_task_runs(flow_run["id"], len(expected))
    assert list(get_states(task_runs).items()) == list(expected.items())
    assert_chained(task_runs)
    assert f"ingest: {make_shop_log(9).height:,} rows" in site.wait_for_logs(flow_run["id"])
    assert read_artifacts(site, flow_run["id"])["metrics"] == artifacts["metrics"]

    with pytest.raises(recpipe.DataError) as failure:
        run_in_flow(make_shop_log(10).gather_every(10))
    flow_run = site.wait_for_flow_run(failure.value.run.prefect_flow_run_id)
    assert (flow_run["state_name"], flow_run["state"]["message"]) == ("Failed", str(failure.value))
    assert get_states(site.wait_for_task_runs(flow_run["id"], 2)) == {"ingest": "Completed", "validate": "Failed"}
    log_text = site.wait_for_logs(flow_run["id"])
    assert "--accept volume" in log_text and "Traceback" not in log_text
    assert "volume" in [row["check"] for row in read_artifacts(site, flow_run["id"])["quality"] if not row["passed"]]

    held = run_in_flow(make_shop_log(10, corrupt_last=True))
    flow_run = site.wait_for_flow_run(held.prefect_flow_run_id)
    assert (held.status, flow_run["state_name"], flow_run["state_type"]) == ("held", "Held", "FAILED")
    task_runs = site.wait_for_task_runs(flow_run["id"], len(PUBLISHED_STATES))
    assert get_states(task_runs) == PUBLISHED_STATES | {"gate: ease": "Held", "publish": "Skipped"}
    assert_chained(task_runs)
    assert "--accept live" in site.wait_for_logs(flow_run["id"])
    assert "live" in [row["check"] for row in read_artifacts(site, flow_run["id"])["quality"] if not row["passed"]]

    make_shop_log(9).write_parquet(tmp_path / "log.parquet")
    (config := tmp_path / "recpipe.yaml").write_text("input: {interactions: log.parquet}\nmodel: {name: ease}")
    options = {"config": str(config), "workspace": str(workspace)}
    with FileLock(workspace / "tmp/nightly.lock"):  # as while the nightly run is in progress
        overlapping_id = site.start_deployment("nightly", **options)
        adhoc_id = site.start_deployment("adhoc", model="popular", settings=LEAN, tags=["trial"], **options)
        assert site.wait_for_flow_run(overlapping_id)["state_name"] == "Cancelled"
        flow_run = site.wait_for_flow_run(adhoc_id)
    store = Workspace(workspace)
    adhoc = load_run(store, list_run_ids(store)[-1])
    assert (adhoc.status, adhoc.model, adhoc.scheduled) == ("unpublished", "popular", False)
    assert (flow_run["name"], flow_run["state_name"]) == (f"My Shop-{adhoc.run_id}", "Completed")
    assert (adhoc.prefect_flow_run_id, flow_run["tags"]) == (adhoc_id, ["trial"])
    task_runs = site.wait_for_task_runs(adhoc_id, len(PUBLISHED_STATES))
    assert list(get_states(task_runs)) == [name.replace("ease", "popular") for name in PUBLISHED_STATES]
    assert read_artifacts(site, adhoc_id).keys() == {"metrics", "quality", "report"}
    assert recpipe.load(workspace).run_id == published.run_id and not site.webhook.received

    for command in (["releases", "promote", held.run_id], ["rollback"]):
        assert run_cli(*command, "--workspace", workspace, env=site.environment).returncode == 0
    wait_until(lambda: len(site.list_release_events(workspace)) >= 4, 60)
    assert site.list_release_events(workspace) == [
        ("recpipe.release.published", published.run_id, None),
        ("recpipe.release.held", held.run_id, published.run_id),
        ("recpipe.release.promoted", held.run_id, published.run_id),
        ("recpipe.release.rolled-back", published.run_id, held.run_id),
    ]


def test_adhoc_parameters_are_typed_and_described(site):
    parameters = site.get_json("deployments/name/recpipe-adhoc/adhoc")["parameter_openapi_schema"]["properties"]
    assert {"model", "settings", "until", "force", "as_of", "publish", "accept"} <= parameters.keys()
    assert all(schema["description"] and ("type" in schema or "anyOf" in schema) for schema in parameters.values())
    assert parameters["publish"]["default"] is False and get_args(deployments.Stage) == STAGES


def test_candidates_and_trials_are_named_tasks_and_train_reports_reuse(site, tmp_path):
    options = {"interactions": make_shop_log(9), "workspace": tmp_path}
    record = recpipe.run(settings=LEAN | {"model.effort": "quick"}, until="train", **options)
    last_name = f"train: {record.search['chosen']['model']['name']}"

    def read_states(flow_run_id):
        runs = site.post_json("task_runs/filter", flow_runs={"id": {"any_": [flow_run_id]}})
        return get_states({run["name"]: run for run in runs if run["state_type"] == "COMPLETED"})

    wait_until(lambda: read_states(record.prefect_flow_run_id).get(last_name) == "Reused", 60)
    assert {"search: auto", "candidate: the baseline"} <= read_states(record.prefect_flow_run_id).keys()
    assert f"Selected {record.search['winner']}" in site.wait_for_logs(record.prefect_flow_run_id)

    settings = LEAN | {"model.epochs": 2}
    recpipe.tune(model="lightgcn", settings=settings, trials=2, output=tmp_path / "tuned.yaml", **options)
    (flow_run,) = site.list_flow_runs("recpipe-tune", "COMPLETED")
    expected_names = {"tune: lightgcn", "trial 1: lightgcn", "trial 2: lightgcn"}
    wait_until(lambda: expected_names <= read_states(flow_run["id"]).keys(), 60)
    assert "train, lightgcn: validation metric" in site.wait_for_logs(flow_run["id"])


def test_etl_example_has_dependency_edges_and_a_cached_rerun(site, tmp_path, monkeypatch):
    database, workspace = tmp_path / "shop.db", tmp_path / "workspace"
    products = pl.DataFrame({"item": [f"i{n}" for n in range(200)], "title": [f"Product {n}" for n in range(200)]})
    with closing(sqlite3.connect(database)) as connection:
        for name, table in {"orders": make_shop_log(9), "products": products}.items():
            table.cast(pl.String).to_pandas().to_sql(name, connection, index=False)
    monkeypatch.setattr(sys, "argv", ["etl_flow.py", str(database), str(workspace)])
    for _ in range(2):
        runpy.run_path(PROJECT / "examples/etl_flow.py", run_name="__main__")

    store, etl_runs = Workspace(workspace), site.list_flow_runs("shop-etl", "COMPLETED")
    for etl_run, run_id, expected_state in zip(etl_runs, list_run_ids(store), ("Completed", "Cached"), strict=True):
        site.wait_for_task_runs(etl_run["id"], 4)
        nodes = {node["label"]: node for _, node in site.get_json(f"flow_runs/{etl_run['id']}/graph-v2")["nodes"]}
        subflow = nodes[f"recpipe / workspace-{run_id}"]
        assert subflow["id"] == load_run(store, run_id).prefect_flow_run_id
        assert site.get_json(f"flow_runs/{subflow['id']}")["state_name"] == expected_state
        extract_ids = {nodes[f"extract {table}"]["id"] for table in ("orders", "products")}
        assert {edge["id"] for edge in subflow["parents"]} == extract_ids
        assert {edge["id"] for edge in nodes["load recommendations"]["parents"]} == {subflow["id"]}
    expected = recpipe.load(workspace).recommend("u1", k=3)
    assert expected["title"].str.starts_with("Product").all()
    with closing(sqlite3.connect(database)) as connection:
        rows = connection.execute("SELECT item FROM recommendations WHERE user = 'u1' ORDER BY rank LIMIT 3")
        assert [item for (item,) in rows] == expected["item"].to_list()


def test_schedule_fits_on_the_gpu_pool_and_publishes_and_a_killed_worker_fails_the_run(site):
    directory, webhook, log = site.directory, site.webhook, make_log(make_two_cluster_ratings())
    store = Workspace(directory / "workspace")
    log[10:].write_csv(directory / "log.csv")
    (directory / "recpipe.yaml").write_text(json.dumps(POOL_SETTINGS))
    deployment = site.get_json("deployments/name/recpipe-nightly/nightly")
    schedule_path = f"deployments/{deployment['id']}/schedules/{deployment['schedules'][0]['id']}"
    site.api.patch(schedule_path, json={"active": True, "schedule": {"cron": "* * * * * */10"}}).raise_for_status()

    wait_until(lambda: site.list_flow_runs("recpipe-nightly", "PENDING", "RUNNING"), 300, 1)
    site.api.post(f"deployments/{deployment['id']}/pause_deployment").raise_for_status()
    (nightly,) = wait_until(lambda: site.list_flow_runs("recpipe-nightly", "COMPLETED", "FAILED", "CRASHED"), 300, 1)
    assert (nightly["state_name"], nightly["auto_scheduled"], nightly["work_pool_name"]) == ("Completed", True, "cpu")
    assert [fit["work_pool_name"] for fit in site.list_flow_runs("recpipe-train", "COMPLETED")] == ["gpu", "gpu"]
    published = recpipe.load(store.root)
    assert published.recommend("u001").height and not webhook.received
    artifacts = {key.rpartition("-")[2]: data for key, data in site.read_artifacts(nightly["id"]).items()}
    assert {row["metric"]: row["popular"] for row in artifacts["metrics"]} == published.metrics
    assert "refit" in [row["check"] for row in artifacts["quality"]]

    log.write_csv(directory / "log.csv")
    endless = {"cluster": {"generations": 10**6}, "worker": {"pool": "gpu", "silence_seconds": 8}}
    (directory / "recpipe.yaml").write_text(json.dumps(POOL_SETTINGS | endless))
    failed_id = site.start_deployment("nightly")
    running_cluster = {"name": {"any_": ["cluster: popular"]}, "state": {"type": {"any_": ["RUNNING"]}}}
    wait_until(lambda: site.post_json("task_runs/filter", task_runs=running_cluster), 300, 1)
    site.workers["gpu"].kill()
    failed = site.wait_for_flow_run(failed_id)
    assert failed["state_name"] == "Failed" and "gpu pool" in failed["state"]["message"]
    assert site.list_flow_runs("recpipe-train", "CRASHED")
    assert [load_run(store, run_id).status for run_id in list_run_ids(store)] == ["published", "failed"]
    assert recpipe.load(store.root).run_id == published.run_id and store.find_artifact(store.get_current_location())
    assert [message["status"] for message in webhook.received] == ["failed"]
    assert webhook.secret not in site.log_path.read_text()

    result = run_cli("run", "log.csv", "--until=ingest", "--tag=manual", "--json", cwd=directory, env=site.environment)
    assert (result.returncode, result.json["tags"]) == (0, ["manual"])
    assert get_states(site.wait_for_task_runs(result.json["prefect_flow_run_id"], 1)) == {"ingest": "Cached"}
