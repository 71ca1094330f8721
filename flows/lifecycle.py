"""What surrounds a run's stages: its context, its record, its report, and the work after it ends."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from recpipe.base.errors import RecpipeError
from recpipe.base.progress import log_progress
from recpipe.base.run_warnings import logger
from recpipe.config.settings import Settings
from recpipe.engine.context import DaskClusterConfig, RunContext, StopRun
from recpipe.engine.flow import get_flow_run_id
from recpipe.engine.stage import chain_stages
from recpipe.flows.artifacts import create_run_artifacts
from recpipe.report.pages import report_run
from recpipe.store.releases.retention import prune_workspace
from recpipe.store.runs.records import RunRecord, generate_run_id, record_warnings
from recpipe.store.runs.results import RunOutcome
from recpipe.store.runs.tracking import track_run
from recpipe.store.workspace import Workspace


def create_context(workspace: Workspace, settings: Settings, run_id: str | None = None, **options: Any) -> RunContext:
    """`options` are further fields of `RunContext`."""
    worker = settings.worker
    cluster = DaskClusterConfig(worker.dask, worker.start_seconds) if worker.dask else None
    device = "auto" if worker.pool and settings.device == "cuda" else settings.device  # the GPU is the pool's
    return RunContext(
        str(workspace.root), run_id or generate_run_id(), settings.seed, device, cluster=cluster, **options
    )


@contextmanager
def start_run(
    context: RunContext, settings: Settings, finalize: Callable[[RunContext, Settings], None] | None = None
) -> Iterator[RunContext]:
    """Record the block as a run, and write its report however it ends. With `until`, its status is `stopped`."""
    record = RunRecord(context.run_id, settings=settings.model_dump(mode="json"), scheduled=context.scheduled)
    record.tags, record.prefect_flow_run_id = list(context.tags), get_flow_run_id()
    try:
        with track_run(context.workspace, record, context.publish), chain_stages():
            try:
                yield replace(context, history_length=record.history_length)
            except StopRun:
                assert context.until
            if context.until:
                context.record_result(RunOutcome("stopped"))
    finally:
        with record_warnings(context.workspace, context.run_id):
            report_run(context.workspace, context.run_id)
            if finalize:
                finalize(context, settings)


def finalize_run(context: RunContext, settings: Settings) -> None:
    """Prune, and send the results to Prefect. The run's outcome is final by now, so a failure only logs a warning."""
    try:
        if context.scheduled and (removed_paths := prune_workspace(context.workspace, settings.retention)):
            log_progress(f"pruned {len(removed_paths):,} old directories")
    except (OSError, RecpipeError) as error:
        logger.warning("Could not prune the workspace: %s", error)
    create_run_artifacts(context.workspace, context.run_id)
