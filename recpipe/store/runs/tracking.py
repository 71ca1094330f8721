"""The locks of runs in progress, and the recovery of runs that were killed."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import Timeout

from recpipe.base.errors import RecpipeError
from recpipe.base.progress import log_progress
from recpipe.store.artifact import MANIFEST_FILE
from recpipe.store.atomic_files import remove_directory
from recpipe.store.locks import Lease, create_lock, is_lock_held
from recpipe.store.redaction import describe_error, redact_errors
from recpipe.store.runs.records import RunRecord, edit_run_record, record_warnings, save_logged_status, save_run
from recpipe.store.s3.local_copies import protect_copies
from recpipe.store.workspace import Workspace


@contextmanager
def track_run(workspace: Workspace, record: RunRecord, publishes: bool) -> Iterator[None]:
    """Record the run as running, and as failed if the block raises. If it `publishes`, it holds the publish lock."""
    workspace.create_layout()
    scratch_path = workspace.get_scratch_path(record.run_id)
    with workspace.create_lock():  # so that no other run sees the scratch directory without its liveness lock
        restore_warning = workspace.history.restore_current()
        record.history_length = len(workspace.history.read_actions())
        _close_killed_runs(workspace)
        scratch_path.mkdir(exist_ok=True)
        liveness_lock = create_lock(scratch_path / "alive.lock")
        liveness_lock.acquire()
    publish_lock = create_lock(workspace.publish_lock_path, record.run_id)
    try:
        save_run(workspace, record)
        if publishes:
            try:
                publish_lock.acquire(blocking=False)
            except Timeout:
                log_progress("Another run is publishing to this workspace; waiting for it to finish.")
                publish_lock.acquire()
            if isinstance(publish_lock, Lease) and publish_lock.was_taken_over:
                workspace.history.fence_stalled_writers()
                with workspace.create_lock():
                    _close_killed_runs(workspace)
        with edit_run_record(workspace, record.run_id) as stored_record:
            stored_record.previous = workspace.history.get_current()
            stored_record.warnings += filter(None, [restore_warning])
        with protect_copies(str(workspace.root)), redact_errors(), record_warnings(workspace, record.run_id):
            yield
    except BaseException as error:
        # On a full disk the scratch directory stays, and the next run records the outcome.
        with suppress(OSError, RecpipeError):
            _close_failed_run(workspace, record.run_id, describe_error(error))
        raise
    else:
        with suppress(OSError, RecpipeError):  # the release may be current, so the run must not fail
            save_logged_status(workspace, record.run_id)
            remove_directory(scratch_path)
    finally:
        publish_lock.release()
        liveness_lock.release()


def get_run_liveness(workspace: Workspace) -> dict[str, bool]:
    """Return, for each run that has a scratch directory, whether it is still running. Hold the workspace's lock."""
    liveness = {}
    for lock_path in workspace.root.glob("tmp/*/alive.lock"):
        with suppress(FileNotFoundError):
            liveness[lock_path.parent.name] = is_lock_held(lock_path)
    return liveness


def _close_killed_runs(workspace: Workspace) -> None:
    for run_id, is_running in get_run_liveness(workspace).items():
        if not is_running:
            _close_failed_run(
                workspace, run_id, "The run was killed, or the disk was too full to record why it failed."
            )


def _close_failed_run(workspace: Workspace, run_id: str, error: str) -> None:
    """Record the run as failed unless the history has its release, and remove its partial output."""
    scratch_path, release_path = workspace.get_scratch_path(run_id), workspace.root / "releases" / run_id
    if isinstance(scratch_path, Path):
        for staging_path in scratch_path.glob("*/"):  # first, since they may be what fills the disk
            remove_directory(staging_path)
    elif not (release_path / MANIFEST_FILE).is_file():  # its upload was interrupted
        remove_directory(release_path)
    save_logged_status(workspace, run_id)
    with edit_run_record(workspace, run_id) as record:
        # Version 0.3 recorded the status before it changed the history.
        is_confirmed = record.release != f"releases/{run_id}" or any(
            entry.release == run_id for entry in workspace.history.read_actions()
        )
        if record.status == "running" or (record.status in ("published", "held") and not is_confirmed):
            record.status, record.release, record.error = "failed", None, error
    remove_directory(scratch_path)
