"""What a run does to the process that calls it: its logging, its environment and its standard error."""

import json
import logging
import subprocess
import sys

from prefect import get_client
from prefect.client.schemas.filters import LogFilter
from prefect.logging.handlers import APILogHandler
from prefect.settings import temporary_settings

from recpipe.base.run_warnings import logger
from recpipe.engine import startup
from recpipe.models.popular import model as popular
from tests.polling import wait_until
from tests.support import run_cli

UNKNOWN_BLOCKED_ITEM = {"export.block": ["no-such-item"]}
CALLER = """
import json, logging, os, sys

logging.basicConfig(filename="caller.log", filemode="w", level=logging.INFO)
root = logging.getLogger()
before = dict(os.environ), root.level, root.handlers[:]

import recpipe

recpipe.run(sys.argv[1], model="popular", settings={"export.block": ["no-such-item"]})
root.info("after the run")
logging.getLogger("prefect.flow_runs").info("from the caller's flow")
changed_variables = sorted({name for name, _ in os.environ.items() ^ before[0].items()})
print(json.dumps([changed_variables, (root.level, root.handlers) == before[1:]]))
"""
NOTEBOOK_CELL = """
import asyncio, sys

import recpipe

async def run_cell():
    print(recpipe.run(sys.argv[1], model="popular").status)

asyncio.run(run_cell())
"""


def test_run_publishes_inside_a_running_event_loop(log, tmp_path):
    output = subprocess.check_output([sys.executable, "-W", "error:coroutine", "-c", NOTEBOOK_CELL, log], cwd=tmp_path)
    assert output.split() == [b"published"]


def test_run_preserves_the_environment_and_logging_of_a_new_process(log, tmp_path):
    output = subprocess.check_output([sys.executable, "-c", CALLER, log], cwd=tmp_path, text=True)
    assert json.loads(output) == [[], True]
    caller_log = (tmp_path / "caller.log").read_text()
    assert all(text in caller_log for text in ("WARNING:recpipe:export.block", "after the run", "the caller's flow"))


def test_warnings_reach_logging_prefect_and_the_record(run, caplog, monkeypatch):
    def fit_with_warning(*arguments, fit_model=popular.fit_model):
        logger.warning("A warning from inside a stage.")
        return fit_model(*arguments)

    def read_prefect_logs():
        APILogHandler().flush()
        with temporary_settings(get_server_settings()), get_client(sync_client=True) as client:
            # The shared server holds more logs than one response returns.
            log_filter = LogFilter(flow_run_id={"any_": [record.prefect_flow_run_id]})
            return {entry.message for entry in client.read_logs(log_filter) if entry.name == "recpipe"}

    monkeypatch.setattr(popular, "fit_model", fit_with_warning)
    with temporary_settings(get_server_settings()):  # as with a server of the user's
        record = run(UNKNOWN_BLOCKED_ITEM, model="popular")
    assert any("export.block" in warning for warning in record.warnings)
    assert "A warning from inside a stage." in record.warnings
    assert set(record.warnings) <= {entry.message for entry in caplog.records if entry.levelno == logging.WARNING}
    wait_until(lambda: set(record.warnings) <= read_prefect_logs(), timeout_seconds=60)


def get_server_settings():
    server = startup.start_private_server()
    return {"api.url": server.url, "api.auth_string": server.password}


def test_unchanged_rerun_logs_its_warnings_again(run, caplog):
    run(UNKNOWN_BLOCKED_ITEM, model="popular")
    caplog.clear()
    assert all(stage.cached for stage in run(UNKNOWN_BLOCKED_ITEM, model="popular").stages if stage.artifact)
    assert "export.block" in caplog.text


def test_successful_command_prints_no_library_diagnostics(log, workspace):
    result = run_cli(
        "run", log, "--model", "sage", "--set", "model.epochs=1", "--until", "train", "--workspace", workspace
    )
    assert result.returncode == 0
    assert "nanobind" not in result.stderr and "FutureWarning" not in result.stderr
