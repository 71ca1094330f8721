"""A project directory, with a real Prefect server and process workers on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx

from tests.polling import wait_until

PROJECT = Path(__file__).parents[2]
FINAL_STATES = ("COMPLETED", "FAILED", "CRASHED", "CANCELLED")


class RetryingTransport(httpx.HTTPTransport):
    """Retries a 503, as Prefect's own client does. The server returns it while its SQLite database is locked."""

    def handle_request(self, request):
        for _ in range(20):
            if (response := super().handle_request(request)).status_code != httpx.codes.SERVICE_UNAVAILABLE:
                break
            response.read()
            time.sleep(0.5)
        return response


class PrefectSite:
    def __init__(self, directory, stack, **variables):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.directory, self.stack, self.url = directory, stack, f"http://127.0.0.1:{self.port}/api"
        self.log_path, self.workers = directory / "prefect.log", {}
        self.api = stack.enter_context(
            httpx.Client(base_url=self.url, transport=RetryingTransport(), trust_env=False, timeout=60)
        )
        self.environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")} | {
            "PREFECT_API_URL": self.url,
            "PREFECT_HOME": str(directory / "home"),
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_SERVER_UI_ENABLED": "false",
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
            "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "1",
            "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
            "PREFECT_SERVER_SERVICES_SCHEDULER_RECENT_DEPLOYMENTS_LOOP_SECONDS": "2",
            "PREFECT_WORKER_PREFETCH_SECONDS": "1",
            "PREFECT_WORKER_QUERY_SECONDS": "2",
            "DO_NOT_TRACK": "1",
            "PYTHONPATH": str(PROJECT),
            "no_proxy": "127.0.0.1",
            **variables,
        }

    def start_command(self, *arguments):
        log = self.stack.enter_context(self.log_path.open("a"))
        command = [sys.executable, "-m", "prefect", "--no-prompt", *map(str, arguments)]
        options = {"cwd": self.directory, "env": self.environment | {"PWD": str(self.directory)}}
        process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True, **options)
        self.stack.enter_context(process)

        @self.stack.callback
        def kill_process_group():
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        return process

    def start_server(self):
        self.start_command("server", "start", "--host", "127.0.0.1", "--port", self.port)
        wait_until(lambda: self.has_resource("health"))

    def start_workers(self, *pools):
        for pool in pools:
            self.workers[pool] = self.start_command("worker", "start", "--pool", pool, "--type", "process")
        wait_until(lambda: all(self.has_resource(f"work_pools/{pool}") for pool in pools))

    def has_resource(self, path):
        with suppress(httpx.TransportError):
            return self.api.get(path).is_success

    def get_json(self, path):
        return self.api.get(path).raise_for_status().json()

    def post_json(self, path, **body):
        return self.api.post(path, json=body).raise_for_status().json()

    def list_flow_runs(self, flow, *states):
        filters = {"flows": {"name": {"any_": [flow]}}, "flow_runs": {"state": {"type": {"any_": states}}}}
        return self.post_json("flow_runs/filter", sort="START_TIME_ASC", **filters)

    def start_deployment(self, name, **parameters):
        """Return the id of the new flow run."""
        deployment = self.get_json(f"deployments/name/recpipe-{name}/{name}")
        return self.post_json(f"deployments/{deployment['id']}/create_flow_run", parameters=parameters)["id"]

    def wait_for_flow_run(self, flow_run_id):
        wait_until(lambda: self.get_json(f"flow_runs/{flow_run_id}")["state_type"] in FINAL_STATES, 300, 1)
        return self.get_json(f"flow_runs/{flow_run_id}")

    def wait_for_task_runs(self, flow_run_id, count):
        """Return the task runs by name, in order of start. The server records them after a delay."""

        def list_final_task_runs():
            runs = self.post_json("task_runs/filter", flow_runs={"id": {"any_": [flow_run_id]}})
            return runs if len(runs) >= count and all(run["state_type"] in FINAL_STATES for run in runs) else None

        runs = sorted(wait_until(list_final_task_runs, 60), key=lambda run: run["start_time"])
        assert len(runs) == count, [run["name"] for run in runs]
        return {run["name"]: run for run in runs}

    def wait_for_logs(self, flow_run_id):
        """Return the flow run's log as text, once its last line has arrived."""

        def read_complete_log():
            entries = self.post_json("logs/filter", logs={"flow_run_id": {"any_": [flow_run_id]}})
            lines = [entry["message"] for entry in entries if entry["task_run_id"] is None]
            is_complete = any(line.startswith("Finished in state") for line in lines)
            return is_complete and "\n".join(entry["message"] for entry in entries)

        return wait_until(read_complete_log, 60)

    def read_artifacts(self, flow_run_id):
        """Return the data of the flow run's artifacts, by key."""
        artifacts = self.post_json("artifacts/filter", artifacts={"flow_run_id": {"any_": [flow_run_id]}})
        return {row["key"]: json.loads(row["data"]) if row["type"] == "table" else row["data"] for row in artifacts}

    def list_release_events(self, workspace):
        """Return `(event, release, previous)` for each event of `workspace`, oldest first."""
        page = self.post_json("events/filter", filter={"event": {"prefix": ["recpipe."]}, "order": "ASC"})
        events = [event for event in page["events"] if event["payload"]["workspace"] == str(workspace)]
        return [(event["event"], event["payload"]["release"], event["payload"]["previous"]) for event in events]
