"""Atomic, durable file writes on a local disk or on S3."""

import json
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from recpipe.base.errors import RecpipeError, UsageError
from recpipe.base.run_warnings import logger
from recpipe.store.s3.path import S3Path, StoragePath

FORMAT_VERSION = 1  # the version of every stored format in a workspace


class WriteConflictError(RecpipeError):
    """A concurrent writer changed an object, or acquired its lease, before this write."""


def sync_to_disk(path: Path) -> None:
    if path.is_dir() and os.name != "posix":
        return
    descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a staging path, and atomically rename it to `path` if the block does not raise."""
    staging_path = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        yield staging_path
        sync_to_disk(staging_path)
        staging_path.replace(path)
        sync_to_disk(path.parent)
    finally:
        staging_path.unlink(missing_ok=True)


def write_bytes(path: StoragePath, data: bytes) -> None:
    if isinstance(path, S3Path):
        path.write_bytes(data)
    else:
        with write_atomically(path) as staging_path:
            staging_path.write_bytes(data)


def read_for_update(path: StoragePath) -> tuple[bytes, Callable[[bytes], None]]:
    """Return the bytes of `path` (empty if it is missing) and a function that overwrites it.

    On S3, where a lease can expire, that function raises `WriteConflictError` if the ETag has changed.
    """
    data, etag = b"", None
    with suppress(FileNotFoundError, NotADirectoryError):
        data, etag = path.read_object()[:2] if isinstance(path, S3Path) else (path.read_bytes(), None)

    def write_update(new_data: bytes) -> None:
        if isinstance(path, Path):
            write_bytes(path, new_data)
        elif not path.compare_and_swap(etag, new_data):
            raise WriteConflictError(
                f"The conditional write to {path} failed: another run or command changed it after it was read. "
                "The object was not modified. Retry the command."
            )

    return data, write_update


def remove_directory(directory: StoragePath, excluded_name: str | None = None) -> None:
    """Remove `directory` on a best-effort basis, except for `excluded_name`. On S3, locks are deleted last."""
    if isinstance(directory, S3Path):
        with suppress(OSError):
            for file in sorted(directory.list_objects(), key=lambda file: file.name.endswith(".lock")):
                if file != directory / (excluded_name or ""):
                    file.unlink()
    elif excluded_name is None:
        shutil.rmtree(directory, ignore_errors=True)
    else:
        for path in directory.glob("*"):
            if path.is_dir():
                remove_directory(path)
            elif path.name != excluded_name:
                path.unlink(missing_ok=True)


def encode_json(document: dict[str, Any]) -> bytes:
    return (json.dumps(document, indent=2, allow_nan=False) + "\n").encode()


def write_json(path: StoragePath, document: dict[str, Any]) -> None:
    write_bytes(path, encode_json(document))


def read_json(path: StoragePath) -> dict[str, Any] | None:
    """Return None if the file is missing or is not a JSON object."""
    try:
        document = json.loads(path.read_bytes())
    except FileNotFoundError, NotADirectoryError, ValueError:
        return None
    return document if isinstance(document, dict) else None


@cache
def warn_once(message: str) -> None:
    """Log a warning about a damaged file once per process, however often the file is read."""
    logger.warning(message)


def require_known_format(document: dict[str, Any], path: StoragePath) -> None:
    if document["format"] > FORMAT_VERSION:
        raise UsageError(f"{path} was written by a newer recpipe (format {document['format']}). Upgrade to read it.")
