"""Whole runs, with their input and workspace on S3 and their work on Dask."""

import json
import os
import shutil
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from typer.testing import CliRunner

import recpipe
from recpipe import RecpipeError, UsageError
from recpipe.cli.main import app
from recpipe.store.locks import LEASE_SECONDS_VARIABLE
from recpipe.store.runs.records import list_run_ids, load_run
from recpipe.store.s3.path import parse_path
from recpipe.store.workspace import Workspace
from tests.pipeline.conftest import QUICK
from tests.pipeline.remote.servers import HOST, KEY, PROJECT, SECRET, find_free_ports
from tests.polling import wait_until
from tests.support import build_command, make_log, make_two_cluster_ratings, run_cli

SHARDED = {"export.k": 10, "export.shard_rows": 300}
LEAN = {"cluster.method": "none", "graph.weighting": "binary"}


def build_set_options(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def read_release_files(release):
    """Every byte but the release's own manifest, which names its run and settings."""
    directory = parse_path(release)
    files = (path for path in directory.glob("**/*") if path.is_file() and path != directory / "manifest.json")
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


def assert_no_secret(*texts):
    assert not [text for text in texts if KEY in str(text) or SECRET in str(text)]


@pytest.fixture
def uploaded(bucket, log):
    (bucket / "events/log.csv").write_bytes(log.read_bytes())
    return str(bucket / "events")


@pytest.fixture
def private_server(without_server, bucket, monkeypatch):
    """Commands start their private Prefect server, and have as many threads as a worker."""
    for name in ("PREFECT_API_URL", "PREFECT_API_AUTH_STRING"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def test_a_run_on_s3_and_dask_equals_a_local_one_and_every_command_reads_it(bucket, dask, log, run, tmp_path):
    dask.start_worker("one")
    (items := tmp_path / "items.csv").write_text("item,title\n" + "".join(f"i{n:03},Thing {n}\n" for n in range(60)))
    local_result = run(SHARDED | {"input.items": str(items)})
    for file in (log, items):
        (bucket / f"events/{file.name}").write_bytes(file.read_bytes())
    dask.wait_for_workers("one")
    remote = SHARDED | {"input.items": str(bucket / "events/items.csv"), "worker.dask": dask.address}
    remote_result = run(remote, str(bucket / "events"), workspace=(workspace := str(bucket / "work")))

    assert (
        remote_result.release == f"{workspace}/releases/{remote_result.run_id}"
        and "in 4 shards" in remote_result.stages[-1].note
    )
    assert (
        read_release_files(remote_result.release) == read_release_files(local_result.release)
        and remote_result.metrics == local_result.metrics
    )
    assert (
        recpipe.load(workspace)
        .predict(str(bucket / "events/log.csv"))
        .equals(recpipe.load(local_result.release).predict(log))
    )

    def run_json_command(*arguments):
        result = CliRunner().invoke(app, [*arguments, "--json", "--workspace", workspace])
        assert result.exit_code == 0 and not result.stderr, result.output
        return json.loads(result.stdout)

    assert run_json_command("recommend", "u001", "--explain")[0]["title"] and run_json_command("similar", "i001")
    assert run_json_command("runs")[0]["report"] == run_json_command("report")["report"] == remote_result.report
    assert run_json_command("releases")[0]["status"] == "current" and run_json_command("prune")["removed"] == []
    assert run_json_command("inspect", "export")["artifact"].startswith(workspace) and run_json_command(
        "diff", "latest", "current"
    )

    auth = tuple(os.environ["PREFECT_API_AUTH_STRING"].split(":", 1))
    url = f"{os.environ['PREFECT_API_URL']}/flow_runs/filter"
    flow_runs = httpx.post(url, json={"sort": "START_TIME_DESC"}, auth=auth, trust_env=False).json()
    assert workspace in [flow_run["parameters"].get("workspace") for flow_run in flow_runs]
    assert b"incomplete" not in parse_path(remote_result.report).read_bytes()
    assert_no_secret(
        flow_runs, (dask.directory / "one/log").read_text(), *(file.read_bytes() for file in bucket.list_objects())
    )


def test_a_scheduled_run_leaves_no_copies_and_a_loaded_release_outlasts_its_objects(bucket, uploaded, run, tmp_path):
    record = run(LEAN, uploaded, model="popular", workspace=(workspace := str(bucket / "work")), scheduled=True)
    assert not [path for path in (tmp_path / "cache/recpipe/s3").rglob("*") if path.is_file()]

    release = recpipe.load(workspace)
    expected = release.recommend("u001")
    for file in parse_path(record.release).list_objects():
        file.unlink()
    shutil.rmtree(tmp_path / "cache/recpipe/s3")
    assert release.recommend("u001").equals(expected)
    with pytest.raises(UsageError, match=r"pruned, call recpipe\.load again"):
        release.similar("i001")


@pytest.mark.slow
def test_the_release_equals_a_local_one_also_when_a_worker_is_killed(
    private_server, bucket, dask, log, uploaded, tmp_path
):
    workers = [dask.start_worker("one"), dask.start_worker("two")]
    options = [*build_set_options(QUICK | {"export.k": 10, "export.shard_rows": 30}), "--json"]
    local_result = run_cli("run", log, *options, "--workspace", tmp_path / "work").json
    expected = read_release_files(local_result["release"])
    assert "recommendations.parquet" in expected and "model/train/embeddings.parquet" in expected

    def run_remotely(name):
        result = run_cli(
            "run", uploaded, *options, "--set", f"worker.dask={dask.address}", "--workspace", bucket / name
        )
        assert result.returncode == 0 and result.json["status"] == "published", result.stderr
        assert_no_secret(result.stdout, result.stderr)
        return read_release_files(result.json["release"])

    dask.wait_for_workers("one", "two")
    assert run_remotely("uninterrupted") == expected
    for name in ("one", "two"):  # each fetched the model for itself
        assert list((dask.directory / name / "recpipe/s3").iterdir())

    workers[1].kill()
    killed_worker = dask.start_worker("killed_worker", is_killed=True)
    dask.wait_for_workers("killed_worker")
    assert run_remotely("interrupted") == expected
    assert killed_worker.poll() == -signal.SIGKILL and workers[0].poll() is None


@pytest.mark.slow
def test_compare_and_tune_give_the_same_results_on_a_cluster(private_server, bucket, dask, log, uploaded, tmp_path):
    dask.start_worker("one", threads=2)
    killed_worker = dask.start_worker("killed_worker", is_killed=True)
    cluster = ["--set", f"worker.dask={dask.address}", "--workspace", bucket / "work", "--json"]
    local = ["--workspace", tmp_path / "work", "--json"]

    tuning = ["--model", "lightgcn", "--trials", 11, "--output", tmp_path / "tuned.yaml", "--set", "model.epochs=20"]
    local_result = run_cli("tune", log, *tuning, "--set", "worker.trials=4", *local).json
    dask.wait_for_workers("one", "killed_worker")
    assert run_cli("tune", uploaded, *tuning, *cluster).json == local_result and len(local_result["trials"]) == 11
    assert killed_worker.poll() == -signal.SIGKILL and uploaded in (tmp_path / "tuned.yaml").read_text()

    dask.start_worker("two")
    models = ["--models", "lightgcn,ease,popular,auto", "--set", "model.epochs=5", "--set", "model.effort=quick"]
    local_result = run_cli("compare", log, *models, *local).json
    remote_result = run_cli("compare", log, *models, *cluster).json  # the workers are given no input
    results = [
        [(row["model"], row["value"], row["low"], row["metrics"]) for row in result["rows"]]
        for result in (local_result, remote_result)
    ]
    assert results[0] == results[1] and all(row["seconds"] for row in remote_result["rows"])
    store = Workspace.from_path(str(bucket / "work"))
    runs = [load_run(store, row["runs"][0]) for row in remote_result["rows"]]
    assert all(stage.cached for run in runs for stage in run.stages if stage.artifact)  # so none was fitted here


@pytest.mark.slow
def test_unusable_cluster_raises_an_error_that_names_the_cause(bucket, dask, run, tmp_path):
    def run_on_cluster(address=dask.address, workspace=str(bucket / "work")):
        worker = {"worker.dask": address, "worker.start_seconds": 2}
        run(LEAN | SHARDED | worker, model="popular", workspace=workspace)

    with pytest.raises(UsageError, match="Cannot reach the Dask scheduler"):
        run_on_cluster(f"tcp://{HOST}:{find_free_ports(1)[0]}")
    with pytest.raises(RecpipeError, match="has had no worker for 2 s"):
        run_on_cluster()

    shutil.copytree(PROJECT / "recpipe", other := tmp_path / "other/recpipe")
    worker = dask.start_worker("one", PYTHONPATH=str(other.parent))
    dask.wait_for_workers("one")
    with pytest.raises(UsageError, match="does not see the workspace"):
        run_on_cluster(workspace=f"/proc/self/cwd/{os.path.relpath(tmp_path / 'work')}")  # elsewhere for each process
    with (other / "ranking/lists.py").open("a") as source:
        source.write("# upgraded under the worker\n")
    with pytest.raises(UsageError, match="another version of recpipe"):
        run_on_cluster()
    assert worker.poll() is None and Workspace.from_path(str(bucket / "work")).get_current_location() is None


@pytest.mark.slow
def test_killed_and_stalled_runs_neither_block_the_next_nor_publish(bucket, monkeypatch, tmp_path):
    monkeypatch.setenv(LEASE_SECONDS_VARIABLE, "6")
    store, full_log = Workspace.from_path(str(bucket / "work")), make_log(make_two_cluster_ratings())

    def start_run(number):
        full_log[100 - 10 * number :].write_csv(path := tmp_path / f"{number}.csv")
        arguments = [path, "--model", "ease", *build_set_options(LEAN), "--workspace", store.root]
        with (output := Path(f"{path}.out")).open("w") as file:
            process = subprocess.Popen(build_command("run", *arguments), stdout=file, stderr=file)
        started.enter_context(process)
        started.callback(process.kill)
        return process, output

    def signal_run(number, after, signal_number):
        process, output = start_run(number)
        wait_until(lambda: after in output.read_text() or process.poll() is not None, poll_interval=0.005)
        process.send_signal(signal_number)
        return process, output

    with ExitStack() as started:
        assert start_run(0)[0].wait() == 0
        first = store.history.get_current()
        for number, after in enumerate(("split: done", "export: done"), 1):
            assert signal_run(number, after, signal.SIGKILL)[0].wait() == -signal.SIGKILL
            assert store.history.get_current() == first and store.find_artifact(store.get_current_location())

        stalled, output = signal_run(3, "evaluate: done", signal.SIGSTOP)
        assert start_run(4)[0].wait() == 0
        stalled.send_signal(signal.SIGCONT)
        assert stalled.wait() == 1 and "published nothing" in output.read_text()

    ids = list_run_ids(store)
    assert [load_run(store, run_id).status for run_id in ids] == [
        "published",
        "failed",
        "failed",
        "failed",
        "published",
    ]
    assert store.history.get_lineage() == [ids[-1], first] and store.find_artifact(store.get_current_location())
