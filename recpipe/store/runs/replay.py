"""Replays: an unchanged rerun copies the record of the earlier run instead of running the pipeline."""

from collections.abc import Sequence
from dataclasses import replace

from recpipe.base.run_warnings import log_recorded_warnings
from recpipe.store.runs.records import RunRecord, list_run_ids, load_run, save_run
from recpipe.store.workspace import Workspace

_MAX_RUNS_SEARCHED = 10


def find_replay(workspace: Workspace, fingerprint: str, run_id: str, tags: Sequence[str]) -> RunRecord | None:
    """Return a record for `run_id` that repeats a recent run with `fingerprint`, if all of its output is intact."""
    for earlier_id in list_run_ids(workspace)[::-1][:_MAX_RUNS_SEARCHED]:
        earlier = load_run(workspace, earlier_id)
        if earlier and earlier.fingerprint == fingerprint and earlier.status not in ("running", "held", "failed"):
            break
    else:
        return None
    current_id = workspace.history.get_current()
    if earlier.status == "published" and earlier.release != workspace.get_current_location():
        return None
    if earlier.status == "unpublished" and earlier.previous != current_id:  # it may no longer be a backfill
        return None
    locations = [earlier.release, *(step.artifact for step in earlier.stages)]
    if not all(workspace.find_artifact(location) for location in locations if location):
        return None
    steps = [replace(step, cached=bool(step.artifact), seconds=0.0, why="", peak_bytes=None) for step in earlier.stages]
    record = replace(earlier, run_id=run_id, stages=steps, previous=current_id, live={}, scheduled=False)
    return replace(record, tags=list(tags), prefect_flow_run_id=None)


def save_replay(workspace: Workspace, record: RunRecord) -> None:
    """Save `record`, and log its warnings again."""
    save_run(workspace, record)
    log_recorded_warnings(record.list_warnings())
