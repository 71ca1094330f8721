"""The layout of a workspace, and the operations that commit artifacts and releases to it."""

import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recpipe.base.errors import RecpipeError, UsageError
from recpipe.store.artifact import MANIFEST_FILE, Artifact
from recpipe.store.atomic_files import WriteConflictError, remove_directory, sync_to_disk
from recpipe.store.release_history import ActionType, ReleaseHistory
from recpipe.store.s3.lease_state import is_lock_lost, require_conditional_writes
from recpipe.store.s3.local_copies import make_staging_path, upload_file
from recpipe.store.s3.path import S3Path, StoragePath, parse_absolute_path

if TYPE_CHECKING:
    from recpipe.schemas.stage_results import StageResult
    from recpipe.store.parquet import Table

RETAINED_MANIFEST_COUNT = 30  # published releases whose manifests pruning retains, for the drift checks and the gate
RUN_ID_GLOB = "[0-9]" * 8 + "-" + "[0-9]" * 6 + "-*"


class ManualChangeError(RecpipeError):
    """A rollback or promotion changed the current release during the run that was about to publish."""


@dataclass(frozen=True)
class ArtifactRef[R: StageResult = Any]:
    """Identifies an artifact, or one of its tables, independently of the workspace's location."""

    stage: str
    key: str
    table: str | None = None
    result_type: str = ""  # the name of `R`

    def select_table(self, table: str) -> ArtifactRef[R]:
        """Return a reference to `table` alone, so that the other tables are not in its consumer's cache key."""
        return replace(self, table=table)

    @property
    def location(self) -> str:
        return f"artifacts/{self.stage}/{self.key}"


@dataclass(frozen=True)
class Workspace:
    root: StoragePath

    @classmethod
    def from_path(cls, path: str | PathLike[str]) -> Workspace:
        """Parse a local path or an S3 URL."""
        return cls(parse_absolute_path(path))

    def create_layout(self) -> None:
        if isinstance(self.root, S3Path):
            require_conditional_writes(self.root / "tmp" / "probe.json")
            return
        try:
            for name in ("artifacts", "runs", "releases", "pruned", "tmp"):
                (self.root / name).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(
                f"Cannot use {self.root} as a workspace: {error.strerror}. Give a writable directory with --workspace."
            ) from None

    def find_artifact(self, location: str) -> Artifact | None:
        """Return the artifact or release at `location`, or None if it is missing or fails its checksums."""
        artifact = Artifact.from_path(self.root / location)
        return artifact if artifact and artifact.verify_checksums() else None

    def open_artifact(self, ref: ArtifactRef) -> Artifact:
        artifact = Artifact.from_path(self.root / ref.location)
        if artifact is None:
            raise UsageError(f"{self.root / ref.location} was removed during the run. Run again to rebuild it.")
        return artifact

    def commit_artifact(
        self,
        run_id: str,
        ref: ArtifactRef,
        tables: Mapping[str, Table],
        get_metadata: Callable[[], Mapping[str, Any]] = dict,
        overwrite: bool = False,
    ) -> Artifact:
        """Write `tables`, then call `get_metadata`, and commit both atomically.

        If another process has committed the artifact meanwhile, return its version, unless `overwrite` is set.
        """
        from recpipe.store.parquet import write_stage_tables

        with self._create_staging_directory(run_id) as staging_path:
            write_stage_tables(staging_path, ref.stage, tables)
            return self._commit_staged(Artifact.write_manifest(staging_path, get_metadata()), ref.location, overwrite)

    def assemble_release(
        self,
        run_id: str,
        lists: ArtifactRef,
        model: Mapping[str, ArtifactRef],
        metadata: Mapping[str, Any],
        writes_csv: bool = False,
    ) -> Artifact:
        with self._create_staging_directory(run_id) as staging_path:
            exported = self.open_artifact(lists)
            exported.copy_to(staging_path)
            (staging_path / MANIFEST_FILE).unlink()
            if writes_csv:
                from recpipe.store.spreadsheet import write_csv

                (staging_path / "csv").mkdir()
                for name in exported.tables:
                    write_csv(staging_path / "csv" / f"{name}.csv", exported.scan_table(name))
            for name, ref in model.items():
                self.open_artifact(ref).copy_to(staging_path / "model" / name)
            return self._commit_staged(
                Artifact.write_manifest(staging_path, metadata), f"releases/{run_id}", overwrite=True
            )

    @property
    def history(self) -> ReleaseHistory:
        return ReleaseHistory(self.root)

    def get_current_location(self) -> str | None:
        """Return the current release's path relative to `root`, or None if nothing is published."""
        return (name := self.history.get_current()) and f"releases/{name}"

    def iter_published_releases(self) -> Iterator[Artifact]:
        """Yield the releases of the current lineage, newest first. A pruned release has only its manifest."""
        for name in self.history.get_lineage():
            if artifact := Artifact.from_path(self.root / "releases" / name) or Artifact.from_path(
                self.root / "pruned" / name
            ):
                yield artifact

    def record_release_action(
        self, action: ActionType, release: str, reason: str = "", history_length: int | None = None
    ) -> None:
        """Append `action` to the history and, unless it is a hold, make `release` current.

        Raise `ManualChangeError` instead if a rollback or promotion follows the first `history_length` entries.
        """

        def require_publish_lock() -> None:
            if action == "publish" and is_lock_lost(self.publish_lock_path, release):
                raise WriteConflictError(
                    f"This run's lease on {self.publish_lock_path} expired and another run acquired it, so this run "
                    "published nothing. Run again if the other run did not publish."
                )

        with self.create_lock():
            if not Artifact.from_path(self.root / "releases" / release):
                raise UsageError(
                    f"The release {release} was removed from {self.root}, so the current release is unchanged."
                )
            new_entries = [] if history_length is None else self.history.read_actions()[history_length:]
            if changes := [entry.action for entry in new_entries if entry.action in ("promote", "rollback")]:
                change = "promotion" if changes[-1] == "promote" else "rollback"
                raise ManualChangeError(f"A {change} changed the current release during this run.")
            self.history.append_action(action, release, reason, require_publish_lock)

    def create_lock(self, name: str = "commit") -> AbstractContextManager[object]:
        """Return a lock. The default is held briefly, to rename a directory or switch the current release."""
        from recpipe.store.locks import create_lock  # plain queries take no lock, and need not import filelock

        return create_lock(self.root / "tmp" / f"{name}.lock")

    @property
    def publish_lock_path(self) -> StoragePath:
        """The lock that a publishing run holds from its start to its end."""
        return self.root / "tmp" / "publish.lock"

    def get_scratch_path(self, run_id: str) -> StoragePath:
        return self.root / "tmp" / run_id

    @contextmanager
    def _create_staging_directory(self, run_id: str) -> Iterator[Path]:
        scratch_path = self.get_scratch_path(run_id)
        parent = scratch_path / secrets.token_hex(4) if isinstance(scratch_path, Path) else make_staging_path()
        (parent / "new").mkdir(parents=True)
        try:
            yield parent / "new"
        finally:
            remove_directory(parent)

    def _commit_staged(self, staged: Artifact, location: str, overwrite: bool) -> Artifact:
        source, target = Path(str(staged.path)), self.root / location
        # An upload is slow, so it locks only its own location.
        with self.create_lock() if isinstance(target, Path) else self.create_lock(location.replace("/", "-")):
            # Another run may be reading the existing artifact, so it is replaced only if necessary.
            if (existing := self.find_artifact(location)) and (
                not overwrite or existing.get_content_hash() == staged.get_content_hash()
            ):
                return existing
            if isinstance(target, S3Path):
                remove_directory(target)
                for name in (*staged.manifest["files"], MANIFEST_FILE):
                    upload_file(source / name, target / name)
            else:
                target.parent.mkdir(exist_ok=True)
                if target.exists():
                    target.rename(source.with_name("old"))
                source.rename(target)
                sync_to_disk(target.parent)
        return Artifact(target, staged.manifest)
