"""The store and the readers on S3, without a pipeline."""

import os
import sys
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import polars as pl
import pytest
from filelock import Timeout
from typer.testing import CliRunner

import recpipe
from recpipe import RecpipeError, UsageError
from recpipe.cli.main import app
from recpipe.config.load import load_settings
from recpipe.store.atomic_files import WriteConflictError
from recpipe.store.locks import LEASE_SECONDS_VARIABLE, Lease, is_lock_held
from recpipe.store.releases.actions import list_releases, roll_back_release
from recpipe.store.releases.retention import prune_workspace
from recpipe.store.runs.records import RunRecord, StageRecord, edit_run_record, generate_run_id, load_run
from recpipe.store.runs.tracking import track_run
from recpipe.store.s3 import local_copies
from recpipe.store.settings import RetentionSettings
from recpipe.store.worker_channel import WorkerChannel
from recpipe.store.workspace import ArtifactRef, Workspace
from tests.input_fixtures import find_files
from tests.pipeline.remote.servers import HOST, KEY, SECRET, find_free_ports


@pytest.fixture
def store(bucket):
    return Workspace.from_path(str(bucket))


def make_fallback_tables(item):
    return {"fallback": [(item, 1, 1.0)]}


def build_release(store, run_id):
    ref = ArtifactRef("export", run_id.encode().hex()[-20:])
    store.commit_artifact(run_id, ref, make_fallback_tables(run_id))
    store.assemble_release(run_id, ref, {}, {"run_id": run_id})
    with edit_run_record(store, run_id) as record:
        record.status, record.release = "published", f"releases/{run_id}"
        record.stages.append(StageRecord("export", "refit", False, 1, ref.location))


def publish_release(store):
    with track_run(store, RunRecord(run_id := generate_run_id()), True):
        build_release(store, run_id)
        store.record_release_action("publish", run_id)
    return run_id


def expire_lease(path):
    """Make the lease at `path` expired, as if its holder had stalled."""
    path.write_bytes(path.read_bytes().replace(b'"seconds": 120.0', b'"seconds": -1'))


def test_files_directories_and_globs_match_the_same_files_on_s3_and_on_disk(bucket, tmp_path):
    names = ["a.csv", "a.csv.md", "old [1].csv", ".a.csv", "d=1/b.csv", "d=1/_SUCCESS", "d=2/x/c.csv", "_tmp/d.csv"]
    for name in names:
        (bucket / f"log/{name}").write_bytes(name.encode())
        (tmp_path / "log" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "log" / name).write_text(name)
    (bucket / "log/").write_bytes(b"")  # the marker that the S3 console creates for a directory
    (bucket / "log2/e.csv").write_bytes(b"outside the prefix")
    escaped = str(bucket).replace("[", "[[]")
    for root, patterns in (
        (bucket, ["", "/", "/a.csv", "/old [1].csv", "/d=1"]),
        (escaped, ["/*.csv", "/**/*.csv", "/d=?", "/d=?/*.csv"]),
    ):
        for pattern in patterns:
            s3_files, local_files = (find_files([f"{directory}/log{pattern}"]) for directory in (root, tmp_path))
            assert [(path.name, path.read_text()) for path in s3_files] == [
                (path.name, path.read_text()) for path in local_files
            ]
    with pytest.raises(UsageError, match=r"No file matches s3://shop/\*\.tsv\. Check the pattern\."):
        find_files(["s3://shop/*.tsv"])


def test_a_copy_is_never_stale_and_is_evicted_when_idle(bucket):
    for text in (b"old", b"new"):
        (bucket / "a.csv").write_bytes(text)
        assert (file := find_files([str(bucket / "a.csv")])[0]).read_bytes() == text
    cache_directory = local_copies.make_staging_path().parent
    (old_copy,) = (path for path in cache_directory.iterdir() if path.is_file() and path.read_bytes() == b"old")
    os.utime(old_copy, (0, time.time() - 3 * 24 * 3600))
    local_copies._evict_idle_copies.cache_clear()
    local_copies.make_staging_path()
    assert file.exists() and not old_copy.exists() and cache_directory.stat().st_mode & 0o077 == 0


def test_prune_clears_the_local_copies_unless_a_run_is_using_them(bucket, store, tmp_path, caplog):
    def prune_and_list_copies(*options):
        assert CliRunner().invoke(app, ["prune", "--workspace", str(store.root), *options]).exit_code == 0
        return [path for path in (tmp_path / "cache/recpipe/s3").rglob("*") if path.is_file()]

    publish_release(store)
    (bucket / "log.csv").write_bytes(b"user,item")
    (input_copy,) = find_files([str(bucket / "log.csv")])
    assert input_copy in prune_and_list_copies("--dry-run")
    with track_run(store, RunRecord(generate_run_id()), False):
        assert input_copy in prune_and_list_copies()
    assert not prune_and_list_copies()
    assert "a run is using them" in caplog.text


def test_a_missing_current_json_is_restored(store):
    names = [publish_release(store), publish_release(store)]
    (store.root / "current.json").unlink()
    names.append(publish_release(store))
    assert store.history.get_lineage() == names[::-1]


def test_the_first_commit_is_retained_unless_it_is_damaged_or_overwritten(store):
    ref = ArtifactRef("export", "key")

    def commit_fallback(item, **options):
        return (
            store.commit_artifact("run", ref, make_fallback_tables(item), **options)
            .read_table("fallback")["item"]
            .item()
        )

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(commit_fallback, "abcd"))) == 1
    assert commit_fallback("forced", overwrite=True) == "forced"
    (store.root / ref.location / "fallback.parquet").write_bytes(b"damage that the local copy does not have")
    assert store.find_artifact(ref.location) is None and commit_fallback("repaired") == "repaired"
    assert pl.read_parquet((store.root / ref.location / "fallback.parquet").read_bytes())["item"].item() == "repaired"


def test_rollback_and_pruning(store):
    run_ids = [publish_release(store) for _ in range(4)]
    assert roll_back_release(store) == run_ids[2]
    (unrelated_file := store.root / "releases/notes.txt").write_bytes(b"not recpipe's")
    assert len(prune_workspace(store, RetentionSettings(releases=1, runs=1))) == 6
    assert [(row["release"], row["status"]) for row in list_releases(store)] == [
        (run_ids[3], "rolled back"),
        (run_ids[2], "current"),
    ]
    assert [release.metadata["run_id"] for release in store.iter_published_releases()] == run_ids[2::-1]
    assert store.find_artifact(store.get_current_location()) and unrelated_file.is_file()
    assert [file.name for file in (store.root / "tmp").list_objects()] == ["probe.json"]


def test_a_closed_channel_is_not_reopened_by_a_worker_write(store):
    with WorkerChannel.for_run(store, "run", "fit").open_channel() as channel:
        assert channel.is_open()
    channel.write_message("heartbeat", {"time": 1})
    assert not channel.is_open()


@pytest.mark.slow
def test_exactly_one_concurrent_acquisition_gets_the_lease(bucket):
    def try_acquire(lease):
        barrier.wait()
        try:
            lease.acquire(blocking=False)
        except Timeout:
            return False
        return True

    for round_index in range(4):
        if round_index % 2:
            (bucket / "lock").write_bytes(b'{"holder": "killed", "seconds": -1}')
        leases, barrier = [Lease(bucket / "lock") for _ in range(6)], threading.Barrier(6)
        with ThreadPoolExecutor(6) as pool:
            assert sum(pool.map(try_acquire, leases)) == 1
        for lease in leases:
            lease.release()


def test_a_lease_expires_unless_it_is_renewed(bucket, monkeypatch):
    (bucket / "renewed").compare_and_swap(
        None, b"{}"
    )  # a new server takes many seconds over its first conditional write
    monkeypatch.setenv(LEASE_SECONDS_VARIABLE, "2")
    with Lease(bucket / "renewed"):
        assert Lease(bucket / "abandoned")._try_acquire() and is_lock_held(bucket / "abandoned")
        time.sleep(3.2)
        assert is_lock_held(bucket / "renewed") and not is_lock_held(bucket / "abandoned")
    assert not is_lock_held(bucket / "renewed")


def test_a_run_that_lost_its_lease_does_not_publish(store):
    with (
        pytest.raises(WriteConflictError, match="published nothing"),
        track_run(store, RunRecord(stalled_id := generate_run_id()), True),
    ):
        build_release(store, stalled_id)
        expire_lease(store.publish_lock_path)
        other_id = publish_release(store)
        store.record_release_action("publish", stalled_id)
    assert store.history.get_lineage() == [other_id] and load_run(store, stalled_id).status == "failed"


@pytest.mark.parametrize("release_count", [0, 1])
def test_a_run_that_loses_its_lease_after_checking_it_does_not_publish(store, release_count):
    """The write is fenced although the new lease holder has published nothing."""
    before = [publish_release(store) for _ in range(release_count)]

    def take_over_lease():
        expire_lease(store.publish_lock_path)
        with track_run(store, RunRecord(generate_run_id()), True):
            pass

    with pytest.raises(WriteConflictError), track_run(store, RunRecord(stalled_id := generate_run_id()), True):
        build_release(store, stalled_id)
        store.history.append_action("publish", stalled_id, check_precondition=take_over_lease)
    assert store.history.get_lineage() == before and load_run(store, stalled_id).status == "failed"


def test_a_server_that_ignores_preconditions_is_rejected(store, monkeypatch):
    class UnconditionalHandler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_PUT(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.send_header("Connection", "close")
            self.end_headers()

    with HTTPServer((HOST, 0), UnconditionalHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{HOST}:{server.server_port}")
        with pytest.raises(UsageError, match="ignores conditional writes"):
            store.create_layout()
        server.shutdown()


@pytest.mark.parametrize(
    ("variable", "value", "message", "code"),
    [
        ("AWS_SECRET_ACCESS_KEY", f"{SECRET}-mistyped", "refused a request for s3://shop/team", 2),
        ("AWS_ACCESS_KEY_ID", f"{KEY}\nx", "Cannot (sign in|reach)", None),
        ("AWS_ACCESS_KEY_ID", "", "Cannot sign in", 2),
        ("AWS_ENDPOINT_URL", f"http://{KEY}:s3cret@{HOST}:{find_free_ports(1)[0]}", "Cannot (sign in|reach)", None),
        (
            "AWS_ENDPOINT_URL",
            f"http://{HOST}:{find_free_ports(1)[0]}/s3cret",
            "Cannot reach the storage of s3://shop",
            1,
        ),
    ],
)
def test_storage_errors_name_the_remedy_and_contain_no_secret(store, monkeypatch, variable, value, message, code):
    monkeypatch.setenv(variable, value)
    with pytest.raises(RecpipeError, match=message) as caught:
        recpipe.load(str(store.root))
    formatted_error = "".join(traceback.format_exception(caught.value))
    assert KEY not in formatted_error and "s3cret" not in formatted_error and code in (None, caught.value.exit_code)


def test_a_missing_bucket_is_named_in_the_error(bucket):
    with pytest.raises(UsageError, match="The bucket of s3://nowhere/w"):
        recpipe.load("s3://nowhere/w")


@pytest.mark.parametrize(
    "url",
    [
        "s3://key:s3cret@shop/log.csv",
        "s3://key:s3cret/with/slashes@shop/log.csv",
        "s3://shop/log.csv?X-Amz-Signature=s3cret",
        f"https://key:s3cret@{HOST}/log.csv",
        Path("s3://key:s3cret@shop/log.csv"),
    ],
)
def test_a_url_with_a_secret_is_rejected_and_omitted_from_the_error(url, log, tmp_path, monkeypatch, webhook):
    monkeypatch.chdir(tmp_path)
    Path("shop.yaml").write_text(f"input: {{interactions: ['{url}']}}")
    for options in (
        {"interactions": url},
        {"config": "shop.yaml"},
        {"config": url},
        {"interactions": log, "workspace": url},
        {"interactions": log, "settings": {"input.items": url}},
        {"interactions": log, "settings": {"worker.dask": f"tcp://key:s3cret@{HOST}:1"}},
    ):
        with pytest.raises(UsageError) as caught:
            recpipe.run(**options)
        assert "s3cret" not in str(caught.value)
    assert webhook.received and "s3cret" not in str(webhook.received)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["log.csv", "shop.yaml"]


def test_a_config_keeps_its_urls(tmp_path):
    (tmp_path / "shop.yaml").write_text("input: {interactions: ['s3://shop/log/*.csv'], items: 's3://shop/items.csv'}")
    source = load_settings(tmp_path / "shop.yaml").input
    assert (source.interactions, source.items) == (["s3://shop/log/*.csv"], "s3://shop/items.csv")


@pytest.mark.parametrize(
    ("module", "extra", "options"),
    [
        ("s3fs", "s3", {"workspace": "s3://shop/w"}),
        ("prefect_dask", "dask", {"settings": {"worker.dask": f"{HOST}:1"}}),
    ],
)
def test_a_missing_extra_names_the_command_that_installs_it(module, extra, options, log, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UsageError, match=rf"pip install 'recpipe\[{extra}\]'"):
        recpipe.run(log, **{"workspace": tmp_path / "w"} | options)
