"""Real processes: killed, overlapping, out of disk, with and without a Prefect server."""

import json
import os
import resource
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

import recpipe
from recpipe.store.workspace import Workspace
from tests.pipeline.conftest import QUICK
from tests.polling import wait_until
from tests.support import build_command, list_rebuilt_stages, run_cli

QUICK_OPTIONS = [part for key, value in QUICK.items() for part in ("--set", f"{key}={value}")]

pytestmark = pytest.mark.skipif(not Path("/proc/self").exists(), reason="looks for processes in /proc")


def start_run(log, workspace, environment, *options):
    """The workspace's path also marks the environment of the process and of all that it starts."""
    arguments = build_command("run", log, "--workspace", workspace, "--json", *options)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(arguments, env=environment | {"RECPIPE_TEST_MARK": str(workspace)}, **pipes)


def list_marked_processes(workspace):
    process_ids = []
    for path in Path("/proc").glob("[0-9]*/environ"):
        with suppress(OSError):
            if f"RECPIPE_TEST_MARK={workspace}\0".encode() in path.read_bytes():
                process_ids.append(path.parent.name)
    return process_ids


def kill_run(process, workspace):
    process.kill()
    process.communicate()
    wait_until(lambda: not list_marked_processes(workspace))
    assert Workspace(workspace).find_artifact(Workspace(workspace).get_current_location())


def test_a_killed_run_leaves_an_intact_release_and_no_process_and_the_next_resumes(run, log, workspace, without_server):
    published = run(model="popular")
    process = start_run(log, workspace, without_server, *QUICK_OPTIONS, "--set", "cluster.generations=1000000")
    assert any(line.startswith("train, lr-gccf: done") for line in process.stderr)
    assert len(list_marked_processes(workspace)) == 2  # the run and its private server
    kill_run(process, workspace)
    assert recpipe.load(workspace).run_id == published.run_id

    resumed = run()
    assert list_rebuilt_stages(resumed)[0] == ("cluster", "evaluate") and resumed.status == "published"
    statuses = [json.loads(path.read_text())["status"] for path in sorted(workspace.glob("runs/*/run.json"))]
    assert statuses == ["published", "failed", "published"]
    assert not [path for path in (workspace / "tmp").iterdir() if path.is_dir()]


def test_overlapping_runs_without_a_server_publish_once_and_match_another_process(
    run, log, workspace, tmp_path, without_server
):
    processes = [start_run(log, workspace, without_server, *QUICK_OPTIONS) for _ in range(2)]
    outputs = [process.communicate() for process in processes]
    assert [process.returncode for process in processes] == [0, 0], outputs
    assert not any("Traceback" in errors for _, errors in outputs)
    (release,) = (workspace / "releases").iterdir()
    assert {json.loads(stdout)["release"] for stdout, _ in outputs} == {str(release)}
    wait_until(lambda: not list_marked_processes(workspace))
    local_release = Path(run(workspace=tmp_path / "other").release)
    assert (local_release / "recommendations.parquet").read_bytes() == (
        release / "recommendations.parquet"
    ).read_bytes()


def test_a_write_that_fails_keeps_the_current_release(run, log, workspace):
    published = run(model="popular")

    def cap_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    result = run_cli("run", log, "--workspace", workspace, *QUICK_OPTIONS, preexec_fn=cap_file_size)
    assert result.returncode == 1 and "free space" in result.stderr and "Traceback" not in result.stderr
    assert recpipe.load(workspace).run_id == published.run_id


def test_a_server_that_is_down_exits_2(log, workspace):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}/api"
        result = run_cli("run", log, "--workspace", workspace, env=os.environ | {"PREFECT_API_URL": url})
    assert result.returncode == 2 and url in result.stderr and "Traceback" not in result.stderr
