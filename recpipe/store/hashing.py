"""Hashes of files, values and recpipe's own source."""

import json
import os
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any, BinaryIO

import xxhash

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
_OUTPUT_LIBRARIES = (  # libraries whose version can change the output of a stage
    *("torch", "torch-geometric", "numpy", "scipy", "numba", "llvmlite", "deap", "implicit", "optuna"),
    *("polars", "pyarrow", "pandas", "great-expectations", "fastexcel", "beautifulsoup4"),
)


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hash_open_file(file)


def hash_open_file(file: BinaryIO) -> str:
    """Hash the whole file without using its offset, which threads may share."""
    digest, offset = xxhash.xxh3_128(), 0
    while chunk := os.pread(file.fileno(), 2**20, offset):
        digest.update(chunk)
        offset += len(chunk)
    return digest.hexdigest()


def hash_json(value: Any) -> str:
    return xxhash.xxh3_128_hexdigest(json.dumps(value, sort_keys=True).encode())


@cache
def hash_source() -> str:
    """Return the hash of recpipe's source files. It is in every cache key, so an edit invalidates the cache."""
    files = _PACKAGE_DIRECTORY.rglob(
        "*.py", recurse_symlinks=True
    )  # flows, tasks and schemas are symlinks in a checkout
    return hash_json({file.relative_to(_PACKAGE_DIRECTORY).as_posix(): hash_file(file) for file in files})


@cache
def get_library_versions() -> dict[str, str]:
    versions = {}
    for name in _OUTPUT_LIBRARIES:
        try:
            versions[name] = version(name)
        except PackageNotFoundError:
            continue
    return versions
