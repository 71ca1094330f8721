"""A directory of Parquet files with a manifest: the layout of every stage output and every release."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from mmap import mmap
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recpipe.store import hashing
from recpipe.store.atomic_files import FORMAT_VERSION, read_json, require_known_format, sync_to_disk, write_json
from recpipe.store.s3.local_copies import get_local_copy
from recpipe.store.s3.path import StoragePath

if TYPE_CHECKING:
    import polars as pl

    from recpipe.schemas.stage_results import StoredFields

MANIFEST_FILE = "manifest.json"


def write_manifest(directory: StoragePath, manifest: dict[str, Any]) -> None:
    write_json(directory / MANIFEST_FILE, {**manifest, "checksum": hashing.hash_json(manifest)})


@dataclass(frozen=True)
class Artifact:
    path: StoragePath
    manifest: dict[str, Any]

    @classmethod
    def from_path(cls, path: StoragePath) -> Artifact | None:
        """Return None if the manifest is missing or corrupt. It is written last, so it is the commit marker."""
        manifest = read_json(path / MANIFEST_FILE)
        if manifest is None or manifest.pop("checksum", None) != hashing.hash_json(manifest):
            return None
        require_known_format(manifest, path)
        return cls(path, manifest)

    @classmethod
    def write_manifest(cls, path: Path, metadata: Mapping[str, Any]) -> Artifact:
        """Sync and hash the files under `path`, and write their manifest."""
        files = {}
        for entry in sorted(path.rglob("*")):
            sync_to_disk(entry)
            if entry.is_file():
                files[entry.relative_to(path).as_posix()] = hashing.hash_file(entry)
        manifest = {"format": FORMAT_VERSION, "files": files, "notes": dict(metadata)}
        write_manifest(path, manifest)
        return cls(path, manifest)

    @property
    def metadata(self) -> dict[str, Any]:
        metadata: dict[str, Any] = self.manifest["notes"]
        return metadata

    def get_result[R: StoredFields](self, result_type: type[R]) -> R:
        return result_type.from_metadata(self.metadata)

    @property
    def tables(self) -> list[str]:
        return [name.removesuffix(".parquet") for name in self.manifest["files"] if name.endswith(".parquet")]

    def verify_checksums(self, *tables: str) -> bool:
        """Return whether `tables`, or by default all files, match the checksums in the manifest."""
        files = self.manifest["files"]
        names = [f"{table}.parquet" for table in tables] or files
        try:
            return all(hashing.hash_file(get_local_copy(self.path / name)) == files[name] for name in names)
        except FileNotFoundError, NotADirectoryError, IsADirectoryError:
            return False

    def get_content_hash(self, table: str | None = None) -> str:
        """Return the hash of `table` or, by default, of the whole manifest."""
        return hashing.hash_json(self.manifest["files"].get(f"{table}.parquet") if table else self.manifest)

    def has_table(self, table: str) -> bool:
        return f"{table}.parquet" in self.manifest["files"]

    def get_table_path(self, table: str) -> Path:
        """Return a local path, downloading the table first if it is on S3."""
        return get_local_copy(self.path / f"{table}.parquet")

    def scan_table(self, table: str) -> pl.LazyFrame:
        import polars as pl

        return pl.scan_parquet(self.get_table_path(table), glob=False, hive_partitioning=False)

    def read_table(self, table: str) -> pl.DataFrame:
        return self.scan_table(table).collect()

    def open_child(self, name: str) -> Artifact | None:
        return Artifact.from_path(self.path / name)

    def copy_to(self, path: Path) -> None:
        """Copy the files, because hard links would propagate corruption of an artifact to a release."""
        path.mkdir(parents=True, exist_ok=True)
        for name in (*self.manifest["files"], MANIFEST_FILE):
            shutil.copyfile(get_local_copy(self.path / name), path / name)

    def get_parquet_source(self, table: str) -> Path | mmap:
        return self.get_table_path(table)
