"""Runs a fit in this process, or on a Prefect work pool whose machines share the workspace."""

import os
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.deployments import run_deployment
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed
from pydantic import TypeAdapter

from recpipe.base import errors
from recpipe.base.errors import RecpipeError, UsageError
from recpipe.base.process import use_run_environment
from recpipe.base.progress import track_progress
from recpipe.config.settings import Settings
from recpipe.config.worker import WorkerSettings
from recpipe.engine.context import RunContext, StopRun
from recpipe.engine.flow import get_flow_run_name, redact_settings
from recpipe.store import hashing
from recpipe.store.runs.records import record_warnings
from recpipe.store.s3.local_copies import protect_copies
from recpipe.store.worker_channel import WorkerChannel
from recpipe.tasks.references import FitData, ModelArtifacts

type FitFunction = Callable[[RunContext, Settings, FitData], ModelArtifacts]

TRAIN_FLOW = "recpipe-train"  # its deployments are named after their pools
_HEARTBEATS_PER_TIMEOUT = 6
_POLL_INTERVAL_SECONDS = 1.0


@dataclass(frozen=True)
class FitRequest:
    context: RunContext
    settings: dict[str, Any]
    data: FitData
    source_hash: str
    channel_name: str


def dispatch_fit(fit_model: FitFunction, context: RunContext, settings: Settings, data: FitData) -> ModelArtifacts:
    """Call `fit_model` here or, if `worker.pool` is set, on that pool. Only references are sent, as JSON."""
    if not (pool := settings.worker.pool):
        return fit_model(context, settings, data)
    context.stop_if_excluded("impute")
    name, context = secrets.token_hex(4), replace(context, requested_device=settings.device)
    request = FitRequest(context, redact_settings(settings), data, hashing.hash_source(), name)
    channel = WorkerChannel.for_run(context.workspace, context.run_id, name)
    with channel.open_channel(), track_progress(f"fit on the {pool} pool"):
        parameters = {"order": TypeAdapter(FitRequest).dump_python(request, mode="json")}
        run_name = f"{get_flow_run_name(context)}-{'refit' if context.phase == 'refit' else 'fit'}"
        try:
            flow_run: Any = run_deployment(
                f"{TRAIN_FLOW}/{pool}", parameters=parameters, flow_run_name=run_name, timeout=0
            )
        except ObjectNotFound:
            raise UsageError(
                f"worker.pool is {pool}, but the Prefect server has no deployment {TRAIN_FLOW}/{pool}. Set "
                "PREFECT_API_URL and run `prefect deploy --all`, or unset worker.pool to fit on this machine."
            ) from None
        response = _wait_for_response(flow_run.id, channel, settings.worker)
    if "error" in response:
        raise getattr(errors, response["kind"], RecpipeError)(f"On the {pool} pool: {response['error']}")
    if response["model"] is None:
        raise StopRun
    return TypeAdapter(ModelArtifacts).validate_python(response["model"])


@use_run_environment()
def execute_fit_request(fit_model: FitFunction, document: dict[str, Any]) -> None:
    """Serve one `dispatch_fit` call on the worker."""
    request = TypeAdapter(FitRequest).validate_python(document)
    context = request.context
    channel = WorkerChannel.for_run(context.workspace, context.run_id, request.channel_name)
    if not channel.is_open():
        raise UsageError(f"Its run has ended, or the worker does not see the workspace at {context.root}.")
    is_done = threading.Event()
    try:
        if request.source_hash != hashing.hash_source():
            raise UsageError("The worker has another version of recpipe. Install the same one on both machines.")
        settings = Settings.model_validate(request.settings)
        interval_seconds = settings.worker.silence_seconds / _HEARTBEATS_PER_TIMEOUT
        threading.Thread(target=_send_heartbeats, args=(channel, interval_seconds, is_done), daemon=True).start()
        model = None
        with protect_copies(context.root), record_warnings(context.workspace, context.run_id), suppress(StopRun):
            model = fit_model(context, settings, request.data)
        channel.write_message("response", {"model": TypeAdapter(ModelArtifacts | None).dump_python(model, mode="json")})
    except RecpipeError as error:  # sent with its type, so that the run ends with the exit code of a local fit
        channel.write_message("response", {"error": str(error), "kind": type(error).__name__})
        raise
    finally:
        is_done.set()


def _send_heartbeats(channel: WorkerChannel, interval_seconds: float, is_done: threading.Event) -> None:
    """Exit the process once its worker or its run is gone, since nothing could then cancel the fit or use it."""
    worker_process_id = os.getppid()
    while os.getppid() == worker_process_id and channel.is_open():
        with suppress(OSError):
            channel.write_message("heartbeat", {"time": time.time()})
        if is_done.wait(interval_seconds):
            return
    if not is_done.wait(interval_seconds):
        os._exit(1)


def _wait_for_response(flow_run_id: UUID, channel: WorkerChannel, settings: WorkerSettings) -> dict[str, Any]:
    """Prefect leaves the flow run of a killed worker running indefinitely, so a missing heartbeat is a crash."""
    heartbeat, heartbeat_time, pool = None, time.monotonic(), settings.pool
    with get_client(sync_client=True) as client:
        while True:
            state = client.read_flow_run(flow_run_id).state
            if state and state.is_final() and (response := channel.read_message("response")):
                return response
            if state and state.is_final() and not state.is_completed():
                raise RecpipeError(f"The fit on the {pool} pool ended as {state.name}: {state.message}")
            if (latest_heartbeat := channel.read_message("heartbeat")) and latest_heartbeat != heartbeat:
                heartbeat, heartbeat_time = latest_heartbeat, time.monotonic()
            timeout_seconds = settings.silence_seconds if heartbeat else settings.start_seconds
            if time.monotonic() - heartbeat_time > timeout_seconds:
                break
            time.sleep(_POLL_INTERVAL_SECONDS)
        problem = (
            f"The worker on the {pool} pool has sent no heartbeat for {timeout_seconds:g} s (worker.silence_seconds)."
            if heartbeat
            else f"No worker on the {pool} pool started the fit in {timeout_seconds:g} s."
        )
        client.set_flow_run_state(flow_run_id, Crashed(message=problem), force=True)
    raise RecpipeError(f"{problem} Start one with `prefect worker start --pool {pool}`, then run again.")
