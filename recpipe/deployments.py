"""The flows that prefect.yaml deploys."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal

from filelock import Timeout
from prefect import State, flow
from prefect.client.schemas import FlowRun
from prefect.states import Cancelled

from recpipe.api import runs
from recpipe.base.errors import RecpipeError
from recpipe.engine.flow import create_failed_state, create_final_state, use_current_flow_run
from recpipe.engine.log_routing import log_to_prefect, route_logs
from recpipe.flows.dispatch import TRAIN_FLOW, execute_fit_request
from recpipe.flows.pipeline import run_fit_stages
from recpipe.release.notifications import notify_on_error, notify_webhook
from recpipe.store.locks import create_lock
from recpipe.store.redaction import redact_errors
from recpipe.store.s3.path import parse_path
from recpipe.store.workspace import Workspace

# `STAGES` as a type, from which Prefect's form offers a list.
Stage = Literal["ingest", "validate", "split", "impute", "graph", "augment", "train", "cluster", "evaluate", "export"]


def _notify_crash(flow: Any, flow_run: FlowRun, state: State) -> None:
    workspace = parse_path(flow_run.parameters.get("workspace", "workspace"))
    notify_webhook(workspace, f"The run crashed. {state.message}", 1)


@flow(name="recpipe-nightly", persist_result=False, on_crashed=[_notify_crash])
def nightly(config: str = "recpipe.yaml", workspace: str = "workspace", accept: list[str] | None = None) -> State:
    """Run `recpipe run --scheduled`. Without a new release it ends as Unchanged, or fails as Held or Unpublished.

    Args:
        config: The YAML file of settings.
        workspace: The directory or S3 URL that holds artifacts, run records and releases.
        accept: Checks whose failure does not stop this run, because the change in the data is real.
    """
    return _run_deployment("nightly", workspace, config=config, scheduled=True, accept=accept or ())


@flow(name="recpipe-adhoc", persist_result=False, on_crashed=[_notify_crash])
def adhoc(
    config: str = "recpipe.yaml",
    workspace: str = "workspace",
    model: str | None = None,
    settings: dict[str, Any] | None = None,
    until: Stage | None = None,
    force: list[Stage] | None = None,
    as_of: str | None = None,
    publish: bool = False,
    accept: list[str] | None = None,
    tags: list[str] | None = None,
) -> State:
    """Run `recpipe run` for an experiment or a backfill. The current release stays current unless `publish` is set.

    Args:
        config: The YAML file of settings.
        workspace: The directory or S3 URL that holds artifacts, run records and releases.
        model: The model to train, instead of the one in the file.
        settings: Overrides of the file, with nested or dotted keys, such as {"export.k": 20}.
        until: Stop after this stage.
        force: Stages to run again even if they are cached.
        as_of: Ignore events after this date or time.
        publish: Make the release current if it passes the gate.
        accept: Checks whose failure does not stop this run, because the change in the data is real.
        tags: Labels for the run, shown by `recpipe runs` and as tags in Prefect.
    """
    options = {"config": config, "model": model, "settings": settings, "until": until, "as_of": as_of}
    lists = {"force": force or (), "accept": accept or (), "tags": tags or ()}
    return _run_deployment("adhoc", workspace, publish=publish, **options, **lists)


@flow(name=TRAIN_FLOW, persist_result=False)
def train(order: dict[str, Any]) -> None:
    """Fit one model, for a run whose `worker.pool` names this deployment."""
    with redact_errors(print_original=True), route_logs():
        execute_fit_request(run_fit_stages, order)


def _run_deployment(name: Literal["nightly", "adhoc"], workspace: str, **options: Any) -> State:
    try:
        with (
            redact_errors(print_original=True),
            use_current_flow_run(),
            _limit_concurrency(name, workspace) as is_acquired,
        ):
            if not is_acquired:
                return Cancelled(message=f"The previous nightly run on {workspace} is still in progress.")
            return create_final_state(runs.run(workspace=workspace, **options))
    except RecpipeError as error:
        return create_failed_state(error)


@contextmanager
def _limit_concurrency(name: Literal["nightly", "adhoc"], location: str) -> Iterator[bool]:
    """Hold the deployment's lock in the workspace. If another run has it, adhoc waits, and nightly yields False.

    Prefect's own limit is for a whole deployment, so a run on one workspace would cancel or delay a run on another.
    """
    workspace = Workspace.from_path(location)
    with notify_on_error(workspace.root):
        workspace.create_layout()
        lock, is_acquired = create_lock(workspace.root / "tmp" / f"{name}.lock"), True
        try:
            lock.acquire(blocking=False)
        except Timeout:
            if is_acquired := name == "adhoc":
                log_to_prefect(f"Waiting for another adhoc run on {location} to finish.")
                lock.acquire()
    try:
        yield is_acquired
    finally:
        lock.release()
