"""Kills, a full disk and overlapping runs, repeatedly: `current.json` must always name an intact release."""

import os
import random
import signal
import subprocess
import time
from pathlib import Path

import pytest

import recpipe
from recpipe.schemas.stage_results import ReleaseMetadata
from recpipe.store.runs.records import list_run_ids, load_run
from recpipe.store.workspace import Workspace
from tests.pipeline.forked import fork_command
from tests.pipeline.shop import LEAN, make_shop_log
from tests.polling import wait_until
from tests.support import build_command

pytestmark = pytest.mark.slow

OPTIONS = ["--model", "popular", *(f"--set={key}={value}" for key, value in LEAN.items())]


def start_run(days, workspace, output, *options):
    make_shop_log(days).write_parquet(log := output.with_suffix(".parquet"))
    return fork_command(output, "run", log, "--workspace", workspace, *OPTIONS, *options)


def wait_for_exit(process):
    process.join(300)
    return process.exitcode


def get_intact_current_id(workspace):
    store = Workspace(workspace)
    assert store.find_artifact(store.get_current_location()) and recpipe.load(workspace).recommend("u1").height
    return store.history.get_current()


def test_thirty_kills_at_random_moments(workspace, tmp_path):
    rng, output, store = random.Random(0), tmp_path / "output", Workspace(workspace)
    options = ["--scheduled", "--set=retention.releases=2"]  # so that some kills land in pruning

    def wait_for_output(text):
        wait_until(lambda: text in output.read_text() or not process.is_alive(), poll_interval=0.005)
        return time.monotonic()

    process = start_run(20, workspace, output, *options)
    ingest_time, export_time = wait_for_output("ingest:"), wait_for_output("export:")
    assert wait_for_exit(process) == 0
    spans = {"ingest:": export_time - ingest_time, "export:": time.monotonic() - export_time}

    kill_count, days = 0, 21
    while kill_count < 30:
        before, process = (
            get_intact_current_id(workspace),
            start_run(days, workspace, output, *options, "--set", f"seed={kill_count}"),
        )
        marker = rng.choice(list(spans))  # half of them fall on the gate, publishing and pruning
        wait_for_output(marker)
        time.sleep(rng.random() * spans[marker])
        process.kill()
        assert wait_for_exit(process) in (0, -signal.SIGKILL) and "waiting" not in output.read_text(), (
            output.read_text()
        )
        kill_count += process.exitcode != 0
        days += get_intact_current_id(workspace) != before

    assert wait_for_exit(start_run(days, workspace, output, *options)) == 0
    records = [load_run(store, run_id) for run_id in list_run_ids(store)]
    assert {record.status for record in records} == {"published", "failed"}
    assert store.history.get_lineage() == [record.run_id for record in records if record.status == "published"][::-1]
    assert not list(workspace.glob("tmp/*/*"))


@pytest.fixture
def small_disk(tmp_path):
    """A real file system of 8 MB, which only this test can see."""
    script = ["sh", "-c", 'mount -t tmpfs -o size=8m tmpfs "$0" && echo ready && cat', disk := tmp_path / "disk"]
    disk.mkdir()
    with subprocess.Popen(["unshare", "-rm", *script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("needs user namespaces")
        yield Path(f"/proc/{holder.pid}/root{disk}")


def test_a_disk_that_fills_at_any_point(small_disk, tmp_path):
    workspace, output, filler = small_disk / "workspace", tmp_path / "output", small_disk / "filler"

    def get_free_bytes():
        return (disk := os.statvfs(small_disk)).f_bavail * disk.f_frsize

    capacity_bytes = get_free_bytes()
    assert wait_for_exit(start_run(20, workspace, output)) == 0
    first, used_bytes, exit_codes = get_intact_current_id(workspace), capacity_bytes - get_free_bytes(), []
    # each run reuses what the last one wrote, and so gets further
    for free_bytes in range(0, used_bytes, used_bytes // 25):
        filler.unlink(missing_ok=True)
        filler.write_bytes(bytes(get_free_bytes() - free_bytes))
        exit_codes.append(wait_for_exit(start_run(21, workspace, output)))
        assert "Traceback" not in output.read_text(), output.read_text()
        if not exit_codes[-1]:
            break
        assert get_intact_current_id(workspace) == first and "space" in output.read_text(), output.read_text()
    assert len(exit_codes) > 3 and exit_codes[-1] == 0 and get_intact_current_id(workspace) != first


@pytest.mark.parametrize("order", [(22, 21), (21, 22)])
def test_of_two_runs_at_once_the_newer_ends_up_current(order, workspace, tmp_path):
    assert wait_for_exit(start_run(20, workspace, tmp_path / "output")) == 0
    outputs = [tmp_path / f"output-{day}" for day in order]
    first = start_run(22, workspace, outputs[0], "--as-of", f"2024-01-{order[0]}")
    wait_until(lambda: "ingest:" in outputs[0].read_text(), poll_interval=0.01)
    with Workspace(workspace).create_lock():
        os.kill(first.pid, signal.SIGSTOP)  # so that it is still running when the second begins
    try:
        second = start_run(22, workspace, outputs[1], "--as-of", f"2024-01-{order[1]}")
        wait_until(lambda: "waiting" in outputs[1].read_text())
    finally:
        os.kill(first.pid, signal.SIGCONT)
    assert wait_for_exit(first) == wait_for_exit(second) == 0
    assert (
        Workspace(workspace)
        .find_artifact(f"releases/{get_intact_current_id(workspace)}")
        .get_result(ReleaseMetadata)
        .watermark.startswith("2024-01-22")
    )


def test_the_schedule_command_publishes_with_no_server_and_stops_on_sigterm(workspace, tmp_path, without_server):
    make_shop_log(20).write_csv(tmp_path / "log.csv")
    (config := tmp_path / "recpipe.yaml").write_text("input: {interactions: log.csv}\nmodel: {name: popular}")
    arguments = build_command("schedule", "--config", config, "--cron", "*/5 * * * * *", "--workspace", workspace)
    with subprocess.Popen(arguments, env=without_server, stderr=subprocess.PIPE, text=True) as process:
        ended = next(line for line in process.stderr if "ended with" in line)
        process.terminate()
    assert "exit code 0" in ended and process.returncode == 0
    assert load_run(Workspace(workspace), get_intact_current_id(workspace)).scheduled
