"""Lists releases, and promotes or rolls back to one on request."""

from contextlib import suppress
from typing import Any

from recpipe.base.errors import UsageError
from recpipe.schemas.stage_results import ReleaseMetadata
from recpipe.store.artifact import Artifact
from recpipe.store.release_history import UnknownCurrentReleaseError
from recpipe.store.runs.records import list_run_ids, load_run
from recpipe.store.workspace import RUN_ID_GLOB, Workspace

_SUGGESTION_COUNT = 10


def list_releases(workspace: Workspace) -> list[dict[str, Any]]:
    """Return a row per release, newest first. `live` has its metrics on later events, once a run has scored them."""
    lineage = workspace.history.get_lineage()
    last_actions = {entry.release: entry for entry in workspace.history.read_actions()}
    release_ids = _require_release_ids(workspace)
    later_records = (load_run(workspace, run_id) for run_id in list_run_ids(workspace) if run_id > release_ids[0])
    live_metrics = {
        record.live["release"]: record.live["metrics"] for record in later_records if record and record.live
    }
    rows = []
    for release_id in reversed(release_ids):
        release, entry = Artifact.from_path(workspace.root / "releases" / release_id), last_actions.get(release_id)
        if release is None:
            status = "damaged"
        elif release_id in lineage:
            status = "current" if release_id == lineage[0] else "superseded"
        else:
            status = "unpublished" if entry is None else "held" if entry.action == "hold" else "rolled back"
        metadata = release.get_result(ReleaseMetadata) if release else ReleaseMetadata()
        rows.append(
            {
                "release": release_id,
                "status": status,
                "model": metadata.model or None,
                "as_of": metadata.as_of,
                "failed": metadata.failed_checks,
                "metrics": metadata.metrics,
                "live": live_metrics.get(release_id, {}),
            }
        )
    return rows


def promote_release(workspace: Workspace, release_id: str) -> None:
    """Make any intact release current."""
    release_id = _resolve_intact_release(workspace, release_id)
    # If the current release is unknown, the promotion determines it.
    with suppress(UnknownCurrentReleaseError), workspace.create_lock():
        workspace.history.restore_current()
        if release_id == workspace.history.get_current():
            return
    workspace.record_release_action("promote", release_id)


def roll_back_release(workspace: Workspace, release_id: str | None = None) -> str:
    """Switch to an earlier release, by default the newest intact one, without waiting for a run in progress."""
    _require_release_ids(workspace)
    earlier_ids = workspace.history.get_lineage()[1:]
    release_id = release_id or next(
        (earlier_id for earlier_id in earlier_ids if workspace.find_artifact(f"releases/{earlier_id}")), None
    )
    if release_id is None:
        raise UsageError(
            f"{workspace.root} has no earlier published release to roll back to, so the current one is unchanged. "
            "`recpipe releases` lists all releases, and `recpipe releases promote RELEASE` publishes any of them."
        )
    release_id = _resolve_intact_release(workspace, release_id)
    if release_id != workspace.history.get_current():
        if release_id not in earlier_ids:
            raise UsageError(
                f"{release_id} is not an earlier published release. Use `recpipe releases promote {release_id}`."
            )
        workspace.record_release_action("rollback", release_id)
    return release_id


def _require_release_ids(workspace: Workspace) -> list[str]:
    if release_ids := sorted(path.name for path in workspace.root.glob(f"releases/{RUN_ID_GLOB}")):
        return release_ids
    raise UsageError(f"{workspace.root} has no releases. Run `recpipe run`, or check --workspace.")


def _resolve_intact_release(workspace: Workspace, partial_id: str) -> str:
    """Return the id of the only release whose id starts or ends with `partial_id`, after verifying its checksums."""
    release_ids = _require_release_ids(workspace)
    matches = [
        release_id
        for release_id in release_ids
        if partial_id and (release_id.startswith(partial_id) or release_id.endswith(partial_id))
    ]
    if len(matches) != 1:
        problem = f"Several releases match {partial_id!r}" if matches else f"There is no release {partial_id!r}"
        raise UsageError(f"{problem}. The newest are {', '.join(release_ids[::-1][:_SUGGESTION_COUNT])}.")
    (release_id,) = matches
    if not workspace.find_artifact(f"releases/{release_id}"):
        raise UsageError(f"The release {release_id} is damaged, so the current one is unchanged. Choose another.")
    return release_id
