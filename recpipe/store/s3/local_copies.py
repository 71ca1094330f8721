"""A local cache of S3 objects, so that readers and writers handle only files.

A copy is keyed on its object's ETag, so it cannot be stale. Copies contain user data, so pruning clears the cache,
and a copy is evicted after two days without access.
"""

import fcntl
import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO

import xxhash

from recpipe.base.errors import UsageError
from recpipe.base.run_warnings import logger
from recpipe.store.s3.client import open_filesystem
from recpipe.store.s3.path import S3Path, StoragePath, is_url

_MAX_IDLE_SECONDS = 2 * 24 * 3600
_TRANSFER_OPTIONS = {"chunksize": 2**24, "max_concurrency": 4}  # bounds a transfer's memory


def get_local_copy(path: StoragePath) -> Path:
    """Return `path` if it is local, and otherwise a cached copy of the object's current version."""
    if isinstance(path, Path):
        return path
    etag = path.get_etag()
    copy_path = _get_copy_path(path, etag)
    with suppress(FileNotFoundError):
        os.utime(copy_path)
        return copy_path
    with protect_copies(str(path)):
        staging_path = make_staging_path()
        try:
            with open_filesystem(path) as s3:
                s3.get_file(str(path), str(staging_path), **_TRANSFER_OPTIONS)
            if S3Path(path.bucket, path.key).get_etag() != etag:  # the chunks may be from two versions
                raise UsageError(f"{path} changed while it was read. Run again once it is complete.")
            return _move_into_cache(staging_path, copy_path)
        finally:
            staging_path.unlink(missing_ok=True)


def mirror_locally(path: StoragePath) -> Path:
    """Return a local copy whose path ends with the object's key, from which readers take its format and label."""
    if isinstance(path, Path):
        return path
    if {"", ".", ".."} & set(parts := path.key.split("/")):
        raise UsageError(f"The key of {path} has an empty, '.' or '..' segment. Rename or exclude the object.")
    copy_path, mirror_path = (
        get_local_copy(path),
        _prepare_cache_directory().joinpath(_hash_endpoint(path), path.bucket, *parts),
    )
    if not (mirror_path.exists() and mirror_path.samefile(copy_path)):
        mirror_path.parent.mkdir(parents=True, exist_ok=True)
        (link := make_staging_path()).hardlink_to(copy_path)
        link.replace(mirror_path)
    return mirror_path


def upload_file(file: Path, path: S3Path) -> None:
    """Upload `file`, and move it into the cache as the object's copy. The caller must be the only writer of `path`."""
    with open_filesystem(path) as s3:
        s3.put_file(str(file), str(path), **_TRANSFER_OPTIONS)
    _move_into_cache(file, _get_copy_path(path, path.get_etag()))


def make_staging_path() -> Path:
    """Return an unused path in the cache directory."""
    return _prepare_cache_directory() / f"staging-{secrets.token_hex(8)}"


@contextmanager
def protect_copies(*locations: str | Path | None) -> Iterator[None]:
    """Keep `clear_copies` from removing anything during the block, if any of `locations` is a URL."""
    if not any(location and is_url(location) for location in locations):
        yield
        return
    with _open_lock_file() as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_SH)
        yield


def clear_copies() -> None:
    """Remove every local copy, of any workspace or input. If a run is using them or removal fails, log a warning."""
    if not (directory := _get_cache_directory()).is_dir():
        return
    try:
        with _open_lock_file() as lock_file:
            fcntl.flock(lock_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(directory)
    except OSError as error:
        reason = "a run is using them" if isinstance(error, BlockingIOError) else error.strerror
        logger.warning(
            "The copies of S3 objects in %s were not removed (%s). Run `recpipe prune` again later.", directory, reason
        )


def _open_lock_file() -> BinaryIO:
    return _prepare_cache_directory().with_suffix(".lock").open("a+b")


def _get_cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute() / "recpipe" / "s3"


def _move_into_cache(file: Path, copy_path: Path) -> Path:
    with file.open("rb+") as open_file:
        os.fsync(open_file.fileno())
    return file.replace(copy_path)


def _get_copy_path(path: S3Path, etag: str) -> Path:
    name = xxhash.xxh3_128_hexdigest(" ".join([_hash_endpoint(path), str(path), etag]).encode())
    return _prepare_cache_directory() / (name + ".html" * path.name.endswith(".html"))  # browsers need the extension


def _hash_endpoint(path: S3Path) -> str:
    with open_filesystem(path) as s3:
        return xxhash.xxh32_hexdigest(s3.s3.meta.endpoint_url.encode())


def _prepare_cache_directory() -> Path:
    cache_directory = _get_cache_directory()
    cache_directory.mkdir(0o700, parents=True, exist_ok=True)
    _evict_idle_copies(cache_directory, int(time.time() / 3600))
    return cache_directory


@cache
def _evict_idle_copies(cache_directory: Path, _hour: int) -> None:
    for path in sorted(cache_directory.rglob("*"), reverse=True):
        with suppress(OSError):  # another process removed it, or the directory is not empty
            if time.time() - path.stat().st_mtime > _MAX_IDLE_SECONDS:
                path.rmdir() if path.is_dir() else path.unlink()
