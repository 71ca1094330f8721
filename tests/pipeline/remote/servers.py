"""Real servers on loopback: SeaweedFS for S3, and Dask."""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from tests.polling import wait_until

PROJECT = Path(__file__).parents[3]
WEED = shutil.which("weed") or shutil.which("weed", path=PROJECT / ".venv/seaweedfs/bin")
KEY, SECRET = "AKIADUMMYKEYFORTESTS", "dummy/s3cret+for/tests"
HOST = "127.0.0.1"

# Kills its worker when the third task starts.
_KILL_PLUGIN = """
import os, signal
from distributed import WorkerPlugin

class KillPlugin(WorkerPlugin):
    started = 0

    def transition(self, key, start, finish, **_):
        self.started += finish == "executing"
        if self.started == 3:
            os.kill(os.getpid(), signal.SIGKILL)

async def dask_setup(worker):
    await worker.plugin_add(plugin=KillPlugin(), name="kill")
"""


def find_free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def is_listening(port):
    with suppress(OSError), socket.create_connection((HOST, port)):
        return True


class ProcessGroup(ExitStack):
    """Processes that each have a directory of their own, as their home, cache and working directory."""

    def __init__(self, directory):
        super().__init__()
        self.directory, self.processes = directory, []

    def start_process(self, name, *command, **environment):
        (home := self.directory / name).mkdir(exist_ok=True)
        private_paths = dict.fromkeys(("HOME", "TMPDIR", "XDG_CACHE_HOME", "PREFECT_HOME"), str(home))
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_API")}
        environment = inherited | private_paths | {"PYTHONPATH": str(PROJECT), "DO_NOT_TRACK": "1"} | environment
        log = self.enter_context((home / "log").open("w"))
        process = subprocess.Popen([*map(str, command)], cwd=home, env=environment, stdout=log, stderr=log)
        self.enter_context(process)
        self.callback(process.kill)
        self.processes.append(process)
        return process

    def list_listening_hosts(self):
        live_processes = (psutil.Process(process.pid) for process in self.processes if process.poll() is None)
        return {
            connection.laddr.ip
            for process in live_processes
            for connection in process.net_connections()
            if connection.status == "LISTEN"
        }


class Seaweed(ProcessGroup):
    def __enter__(self):
        names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
        ports = dict(zip(names, find_free_ports(len(names)), strict=True))
        user = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
        (config := self.directory / "s3.json").write_text(json.dumps({"identities": [user]}))
        options = ports | {"ip": HOST, "ip.bind": HOST, "dir": ".", "s3.config": config, "s3.port.iceberg": 0}
        options |= {"master.telemetry": "false", "master.volumeSizeLimitMB": 64, "volume.max": 100}
        options |= {"master.peers": "none", "filer.localSocket": "filer.sock", "s3.localSocket": "s3.sock"}
        self.server = self.start_process(
            "weed", WEED, "server", "-s3", *(f"-{name}={value}" for name, value in options.items())
        )
        self.port = ports["s3.port"]
        return self

    def wait_until_ready(self):
        wait_until(lambda: is_listening(self.port) or self.server.poll() is not None, 60, 0.1)
        assert self.list_listening_hosts() == {HOST}, (self.directory / "weed/log").read_text()


class Dask(ProcessGroup):
    _LOOPBACK_OPTIONS = ("--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0")

    def __enter__(self):
        (port,) = find_free_ports(1)
        self.address = f"tcp://{HOST}:{port}"
        # Tasks are assigned at once and never stolen, so that a worker that is slow to start still gets its share.
        scheduler_settings = {
            "DASK_DISTRIBUTED__SCHEDULER__WORK_STEALING": "False",
            "DASK_DISTRIBUTED__SCHEDULER__WORKER_SATURATION": "inf",
        }
        self.start_process(
            "scheduler",
            sys.executable,
            "-m",
            "dask",
            "scheduler",
            "--port",
            port,
            *self._LOOPBACK_OPTIONS,
            **scheduler_settings,
        )
        return self

    def start_worker(self, name, is_killed=False, threads=1, **environment):
        options = ["--nthreads", threads, "--no-nanny", "--name", name, *self._LOOPBACK_OPTIONS]
        if is_killed:
            (script := self.directory / "kill_plugin.py").write_text(_KILL_PLUGIN)
            options += ["--preload", script]
        return self.start_process(name, sys.executable, "-m", "dask", "worker", self.address, *options, **environment)

    def wait_for_workers(self, *names):
        for log in (self.directory / name / "log" for name in names):
            wait_until(lambda log=log: "Registered to" in log.read_text(), 120, 0.1)
        assert self.list_listening_hosts() == {HOST}
