"""A release that is read through open file descriptors, so that it stays readable after its files are deleted."""

import json
import mmap
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

import polars as pl

from recpipe.base.errors import UsageError
from recpipe.store import hashing
from recpipe.store.artifact import MANIFEST_FILE, Artifact
from recpipe.store.s3.local_copies import get_local_copy
from recpipe.store.s3.path import StoragePath


class _OpenFiles(dict[StoragePath, BinaryIO]):
    """Opens each file on first access, and closes all of them when it is garbage collected."""

    def __missing__(self, path: StoragePath) -> BinaryIO:
        file = get_local_copy(path).open("rb", buffering=0)
        if self.setdefault(path, file) is not file:  # another thread opened it concurrently
            file.close()
        return self[path]

    def __del__(self) -> None:
        for file in self.values():
            file.close()


@dataclass(frozen=True)
class OpenRelease(Artifact):
    _files: _OpenFiles = field(default_factory=_OpenFiles)
    _verified_names: set[str] = field(default_factory=set)

    @classmethod
    def from_artifact(cls, artifact: Artifact) -> OpenRelease:
        """Open every local file now. An object on S3 is downloaded and opened when a query first needs it."""
        release = cls(artifact.path, artifact.manifest)
        if isinstance(artifact.path, Path):
            for name in artifact.manifest["files"]:
                with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):  # reported when it is read
                    release._files[artifact.path / name]
        return release

    def __reduce__(self) -> tuple[object, ...]:
        """File descriptors cannot be pickled, so the receiving process opens the files again."""
        return OpenRelease.from_artifact, (Artifact(self.path, self.manifest),)

    def verify_checksums(self, *tables: str) -> bool:
        return all(map(self._verify_file, [f"{table}.parquet" for table in tables] or self.manifest["files"]))

    def scan_table(self, table: str) -> pl.LazyFrame:
        return pl.scan_parquet(self._get_verified_file(f"{table}.parquet"))

    def open_child(self, name: str) -> Artifact | None:
        if (manifest_name := f"{name}/{MANIFEST_FILE}") not in self.manifest["files"]:
            return None
        manifest = json.loads(_map_file(self._get_verified_file(manifest_name))[:])
        del manifest["checksum"]
        return OpenRelease(self.path / name, manifest, self._files)

    def get_parquet_source(self, table: str) -> mmap.mmap:
        return _map_file(self._get_verified_file(f"{table}.parquet"))

    def _verify_file(self, name: str) -> bool:
        if name not in self._verified_names:
            with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
                if hashing.hash_open_file(self._files[self.path / name]) == self.manifest["files"][name]:
                    self._verified_names.add(name)
        return name in self._verified_names

    def _get_verified_file(self, name: str) -> BinaryIO:
        if not self._verify_file(name):
            raise UsageError(
                f"{self.path / name} is missing or damaged. If the release was pruned, call recpipe.load again; "
                "otherwise run `recpipe run` to publish a new one."
            )
        return self._files[self.path / name]


def _map_file(file: BinaryIO) -> mmap.mmap:
    """Threads share the descriptor, so readers must not depend on its offset."""
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
