"""Local files and S3 objects as a `DataSource`, with one partition per file."""

import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from recpipe.sources.files.discovery import locate_files, make_access_error
from recpipe.sources.protocol import Partition, ScanOptions
from recpipe.store import hashing
from recpipe.store.s3.path import S3Path, StoragePath

if TYPE_CHECKING:
    from recpipe.sources.raw_table import RawTable

# Upper bounds on the resolution of change times: a kernel tick, or 2 s where they are stored as whole seconds.
FINE_RESOLUTION_NS, COARSE_RESOLUTION_NS = 20 * 10**6, 2 * 10**9

# Maps a file to its version and its content hash at that version.
_hash_cache: dict[Path, tuple[tuple[object, ...], str]] = {}


class FileSource:
    """The files that matched when the source was opened. A file that appears later belongs to the next run."""

    def __init__(self, etags: Mapping[Path, str | None]) -> None:
        """`etags` maps each local file to the ETag of the S3 object that it mirrors, or to None."""
        self._etags = etags

    @classmethod
    def from_patterns(cls, patterns: Sequence[str]) -> FileSource:
        return cls({path: _get_etag(origin) for path, origin in locate_files(patterns).items()})

    def exclude_files(self, other: FileSource) -> FileSource:
        """Return this source without the files of `other`, unless that leaves none.

        A catalogue may be in the log's directory, or be the log itself if that has a title column.
        """
        excluded = {path.resolve() for path in other._etags}
        remaining = {path: etag for path, etag in self._etags.items() if path.resolve() not in excluded}
        return FileSource(remaining) if remaining else self

    def list_partitions(self) -> list[Partition]:
        return [Partition(str(path), f"{path.name}:{_hash_content(path, etag)}") for path, etag in self._etags.items()]

    def scan_partition(self, partition: Partition, options: ScanOptions) -> list[RawTable]:
        from recpipe.sources.files.formats import read_file  # imports polars

        return read_file(Path(partition.location), options)


def _get_etag(origin: StoragePath) -> str | None:
    return origin.get_etag() if isinstance(origin, S3Path) else None


def _hash_content(path: Path, etag: str | None) -> str:
    """Return the content hash of `path`, reading the file only if it has changed since it was last hashed.

    Every write updates a file's change time (`st_ctime`), which, unlike its modification time, cannot be restored.
    A mirror of an S3 object is replaced and never written, so its inode and `etag` identify its content.
    """
    try:
        with path.open("rb") as file:
            now, status = time.time_ns(), os.fstat(file.fileno())
            version = (status.st_dev, status.st_ino, status.st_size, etag or (status.st_mtime_ns, status.st_ctime_ns))
            if (entry := _hash_cache.get(path)) and entry[0] == version:
                return entry[1]
            content_hash = hashing.hash_open_file(file)
    except (PermissionError, FileNotFoundError, IsADirectoryError) as error:
        raise make_access_error(path, error) from None
    # A second write within the timestamp resolution would keep the version, so a hash that recent is not cached.
    resolution = FINE_RESOLUTION_NS if status.st_ctime_ns % 10**9 else COARSE_RESOLUTION_NS
    if etag or now - status.st_ctime_ns > resolution:
        _hash_cache[path] = version, content_hash
    return content_hash
