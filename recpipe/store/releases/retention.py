"""Removes old releases, artifacts and run records."""

from contextlib import suppress
from pathlib import Path
from secrets import token_hex

from recpipe.schemas.stage_results import ReleaseMetadata
from recpipe.store.artifact import MANIFEST_FILE, Artifact, write_manifest
from recpipe.store.atomic_files import remove_directory
from recpipe.store.redaction import remove_user_id_settings
from recpipe.store.runs.records import RunRecord, list_run_ids, load_run
from recpipe.store.runs.tracking import get_run_liveness
from recpipe.store.s3.path import StoragePath
from recpipe.store.settings import RetentionSettings
from recpipe.store.workspace import RETAINED_MANIFEST_COUNT, RUN_ID_GLOB, Workspace

_ARTIFACT_GLOB = "artifacts/*/" + "[0-9a-f]" * 20


def get_retention(workspace: Workspace) -> RetentionSettings:
    """Return the retention of the last scheduled run or, without one, the largest that any recorded run had."""
    scheduled_run = _find_last_scheduled_run(workspace)
    records = [scheduled_run] if scheduled_run else (load_run(workspace, run_id) for run_id in list_run_ids(workspace))
    stored_settings = [record.settings["retention"] for record in records if record and "retention" in record.settings]
    if not stored_settings:
        return RetentionSettings()
    return RetentionSettings(**{name: max(values[name] for values in stored_settings) for name in ("releases", "runs")})


def _find_last_scheduled_run(workspace: Workspace) -> RunRecord | None:
    records = (load_run(workspace, run_id) for run_id in reversed(list_run_ids(workspace)))
    return next((record for record in records if record and record.scheduled), None)


def prune_workspace(workspace: Workspace, retention: RetentionSettings, dry_run: bool = False) -> list[StoragePath]:
    """Return the removed directories. Only names that recpipe generates are matched, since `root` may be shared."""
    root = workspace.root
    with workspace.create_lock():  # blocks new runs and release switches until every expired path is detached
        expired_paths = _list_expired_paths(workspace, retention)
        if dry_run:
            return expired_paths
        workspace.create_layout()
        archived_paths = {
            root / "releases" / name for name in workspace.history.get_lineage()[:RETAINED_MANIFEST_COUNT]
        }
        for path in expired_paths:
            _detach_directory(path, root / "pruned" / path.name if path in archived_paths else None, root)
    for path in root.glob("tmp/pruned-*"):
        remove_directory(path)
    for path in root.glob(f"pruned/{RUN_ID_GLOB}"):
        remove_directory(path, excluded_name=MANIFEST_FILE)
        with suppress(OSError):  # on a full disk, the next pruning repeats it
            _remove_user_ids(path)
    return expired_paths


def _remove_user_ids(path: StoragePath) -> None:
    """Remove user ids, their hashes, and the settings that may list ids from a pruned release's manifest."""
    if release := Artifact.from_path(path):
        content_hash = release.get_content_hash()
        metadata = release.get_result(ReleaseMetadata)  # shares its dictionaries with `release.manifest`
        # Only the profiles of recpipe 0.3 and earlier have these keys.
        if id_and_share := metadata.profile.get("busiest", {}).get("user"):
            id_and_share[0] = ""
        for name in ("user", "pair", "swapped"):  # unkeyed hashes, which enumerating ids would reverse
            metadata.profile.get("sketches", {}).pop(name, None)
        remove_user_id_settings(metadata.settings)
        if release.get_content_hash() != content_hash:
            write_manifest(path, release.manifest)


def _detach_directory(directory: StoragePath, archive_path: StoragePath | None, root: StoragePath) -> None:
    """Remove `directory` from its location. If `archive_path` is set, retain at least the manifest there."""
    if isinstance(directory, Path):  # a rename is atomic and needs no free space
        directory.rename(str(archive_path or root / "tmp" / f"pruned-{token_hex(8)}"))
        return
    if archive_path and (directory / MANIFEST_FILE).is_file():
        (archive_path / MANIFEST_FILE).write_bytes((directory / MANIFEST_FILE).read_bytes())
    for file in sorted(directory.list_objects(), key=lambda file: file.name != MANIFEST_FILE):
        file.unlink()


def _list_expired_paths(workspace: Workspace, retention: RetentionSettings) -> list[StoragePath]:
    root, lineage, run_ids = workspace.root, workspace.history.get_lineage(), list_run_ids(workspace)
    active_ids = {run_id for run_id, is_alive in get_run_liveness(workspace).items() if is_alive}
    # The lineage is counted separately, so that a series of held releases cannot evict the rollback targets.
    newest_ids = sorted(path.name for path in root.glob(f"releases/{RUN_ID_GLOB}"))[-retention.releases :]
    release_ids = {*lineage[: retention.releases], *(name for name in newest_ids if name not in lineage), *active_ids}
    scheduled_run = _find_last_scheduled_run(workspace)  # `get_retention` reads its record
    retained_names = {
        f"releases/{RUN_ID_GLOB}": release_ids,
        f"runs/{RUN_ID_GLOB}": {
            *run_ids[-retention.runs :],
            *release_ids,
            *([scheduled_run.run_id] if scheduled_run else []),
        },
        f"pruned/{RUN_ID_GLOB}": set(lineage[:RETAINED_MANIFEST_COUNT]),
    }
    if not active_ids:  # a run in progress may reuse any artifact
        records = filter(
            None, (load_run(workspace, run_id) for run_id in (*run_ids[-retention.releases :], *lineage[:1]))
        )
        retained_names[_ARTIFACT_GLOB] = {
            Path(stage.artifact).name for record in records for stage in record.stages if stage.artifact
        }
    expired_paths: list[StoragePath] = []
    for pattern, names in retained_names.items():
        expired_paths += sorted((path for path in root.glob(pattern) if path.name not in names), key=str)
    return expired_paths
