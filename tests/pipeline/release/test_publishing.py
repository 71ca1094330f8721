"""Publishing under concurrent changes and write failures, and what is sent to the webhook and to Prefect."""

import errno
import json
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import polars as pl
import pytest
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import temporary_settings
from typer.testing import CliRunner

import recpipe
from recpipe import deployments
from recpipe.cli.main import app
from recpipe.engine import connection
from recpipe.flows import pipeline
from recpipe.store import release_history as history
from recpipe.store.releases.actions import roll_back_release
from recpipe.store.releases.retention import prune_workspace
from recpipe.store.runs import records
from recpipe.store.runs.records import RunRecord, list_run_ids, load_run
from recpipe.store.runs.tracking import track_run
from recpipe.store.settings import RetentionSettings
from recpipe.store.workspace import Workspace
from recpipe.tasks import split
from tests.pipeline.shop import LEAN, make_shop_log


def read_stored_status(workspace, run_id):
    return json.loads((workspace / "runs" / run_id / "run.json").read_text())["status"]


def raise_disk_full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_rollback_during_a_run_holds_its_release(run, workspace, webhook, monkeypatch):
    store, export, settings = Workspace(workspace), pipeline.export, LEAN | {"gate.enabled": False}
    first, _ = (run(settings, make_shop_log(days), model="popular") for days in (9, 10))
    monkeypatch.setattr(pipeline, "export", lambda *arguments: roll_back_release(store) and export(*arguments))
    record = run(settings, make_shop_log(11), model="popular")
    assert (record.status, store.history.get_current()) == ("held", first.run_id)
    assert read_stored_status(workspace, record.run_id) == "held"
    assert [sent["status"] for sent in webhook.received] == ["held"] and "rollback" in webhook.received[0]["error"]


def test_published_is_recorded_after_the_switch_even_if_the_disk_then_fills(run, workspace, monkeypatch):
    store, append, statuses = Workspace(workspace), history.ReleaseHistory.append_action, []

    def append_and_fill_disk(self, action, release, *arguments):
        statuses.append(load_run(store, release).status)
        append(self, action, release, *arguments)
        patch.setattr(records, "save_run", raise_disk_full)

    with monkeypatch.context() as patch:
        patch.setattr(history.ReleaseHistory, "append_action", append_and_fill_disk)
        record = run(LEAN, make_shop_log(9), model="popular")
    assert statuses == ["running"]
    assert (record.status, store.history.get_current()) == ("published", record.run_id)
    with track_run(store, RunRecord("next"), publishes=True):
        assert read_stored_status(workspace, record.run_id) == "published"


def test_an_empty_current_json_does_not_turn_off_the_gate(run, workspace):
    first = run(LEAN, make_shop_log(9), model="ease")
    (workspace / "current.json").write_text("")
    record = run(LEAN, make_shop_log(10, corrupt_last=True), model="ease")
    assert record.status == "held" and "current.json is damaged" in record.warnings[0]
    assert json.loads((workspace / "current.json").read_text()) == {"release": first.run_id}


def test_a_scheduled_backfill_is_reported_on_every_channel(run, workspace, webhook, tmp_path, monkeypatch):
    make_shop_log(10).write_parquet(log := tmp_path / "log.parquet")
    run(LEAN, log, model="popular")
    arguments = ["run", log, "--model=popular", "--scheduled", "--as-of=2024-01-09", "--workspace", workspace, "--json"]
    result = CliRunner().invoke(app, [*map(str, arguments), *(f"--set={key}={value}" for key, value in LEAN.items())])
    assert result.exit_code == 0 and "published nothing. This is a backfill" in result.stderr
    assert [(sent["status"], "backfill" in sent["text"]) for sent in webhook.received] == [("unpublished", True)]

    record = load_run(Workspace(workspace), json.loads(result.stdout)["run_id"])
    monkeypatch.setattr(deployments.runs, "run", lambda **_: record)
    state = deployments.nightly.fn(workspace=str(workspace))
    assert (state.name, state.is_failed(), "backfill" in state.message) == ("Unpublished", True, True)


def test_a_loaded_release_answers_every_query_after_it_is_pruned(run, workspace):
    def query_release(release):
        return [
            release.recommend(["u1", "unknown"], explain=True).to_dicts(),
            release.recommend(items="i1").to_dicts(),
            release.similar("i1").to_dicts(),
            release.predict(pl.DataFrame({"user": ["u1"], "item": ["i1"]})).to_dicts(),
        ]

    first = run(LEAN, make_shop_log(9), model="spectral")
    release = recpipe.load(workspace)
    expected = query_release(pickle.loads(pickle.dumps(release)))
    run(LEAN | {"gate.enabled": False}, make_shop_log(10), model="popular")
    prune_workspace(Workspace(workspace), RetentionSettings(releases=1))
    assert not Path(first.release).exists()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(query_release, [release] * 4)) == [expected] * 4


def test_no_user_id_reaches_the_webhook_prefect_or_a_pruned_manifest(workspace, webhook, tmp_path, monkeypatch, capsys):
    events = []  # the private server stores none. They carry the names, states and messages of task runs
    marker, log, config = "zq7customer", tmp_path / "log.parquet", tmp_path / "recpipe.yaml"
    source = {"interactions": str(log), "filter": f"user <> '{marker}-u0'"}
    config.write_text(json.dumps(LEAN | {"input": source, "model": {"name": "popular"}, "retention": {"releases": 1}}))

    def run_deployed_flow(days):
        make_shop_log(days).with_columns(user=f"{marker}-" + pl.col("user")).write_parquet(log)
        # The inner run takes the private server for a user's, which receives logs and artifacts.
        with connection.connect_to_server(), temporary_settings({"logging.to_api.enabled": True}):
            state = deployments.nightly(str(config), str(workspace), return_state=True)
            APILogWorker.drain_all()
        return state

    def raise_with_user_id(rows, *_):
        raise KeyError(rows["user"][0])

    monkeypatch.setattr(EventsWorker, "send", lambda _, event: events.append(event.model_dump_json()))
    assert run_deployed_flow(9).is_completed() and run_deployed_flow(10).is_completed()
    monkeypatch.setattr(split, "split_events", raise_with_user_id)
    assert run_deployed_flow(11).is_failed()
    assert marker in capsys.readouterr().err

    def fetch_from_server(resource, sort):
        auth = tuple(os.environ["PREFECT_API_AUTH_STRING"].split(":", 1))
        url = f"{os.environ['PREFECT_API_URL']}/{resource}/filter"
        return httpx.post(url, json={"sort": sort}, auth=auth, trust_env=False).raise_for_status().text

    store, (pruned_manifest,) = Workspace(workspace), workspace.glob("pruned/*/manifest.json")
    channels = {
        "webhook": (json.dumps(webhook.received), "KeyError"),
        "flow runs": (fetch_from_server("flow_runs", "START_TIME_DESC"), "KeyError"),
        "logs": (fetch_from_server("logs", "TIMESTAMP_DESC"), "KeyError"),
        "task runs": ("".join(events), "KeyError"),
        "release events": ("".join(events), "recpipe.release.published"),
        "artifacts": (fetch_from_server("artifacts", "CREATED_DESC"), "user_flood"),
        "pruned manifest": (pruned_manifest.read_text(), "profile"),
        "recorded error": (load_run(store, list_run_ids(store)[-1]).error, "KeyError"),
    }
    assert [name for name, (text, expected) in channels.items() if expected not in text] == []
    assert [name for name, (text, _) in channels.items() if marker in text] == []
    assert len(list(store.iter_published_releases())) == 2
    with pytest.raises(KeyError, match=marker):  # a Python caller gets the original exception
        recpipe.run(config=config, workspace=workspace)
