"""Expands files, directories and globs, local or on S3, to a sorted list of files."""

import glob
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from recpipe.base.errors import RecpipeError, UsageError
from recpipe.store.s3.local_copies import mirror_locally
from recpipe.store.s3.path import S3Path, StoragePath, parse_path

DATA_SUFFIXES = "csv tsv tab psv txt dat data inter jsonl ndjson json parquet pq xlsx xlsm xls zip tar tgz".split()  # noqa: SIM905
_HIDDEN_PREFIXES = (".", "_", "~$")
_CONCURRENT_DOWNLOADS = 8
_WORKSPACE_ENTRIES = ("artifacts", "runs", "releases", "pruned", "tuning", "tmp", "current.json", "history.jsonl")
_RUN_ID = "[0-9]" * 8 + "-" + "[0-9]" * 6 + "-*"
_WORKSPACE_MARKERS = (
    f"runs/{_RUN_ID}/run.json",
    f"releases/{_RUN_ID}/manifest.json",
    "artifacts/ingest/*/manifest.json",
)
_DATA_FILE = re.compile(rf"(?i)\.({'|'.join(DATA_SUFFIXES)})(\.(gz|bz2|xz|zst))?$")


def locate_files(patterns: Sequence[str]) -> dict[Path, StoragePath]:
    """Map each distinct file that `patterns` match, sorted, to its origin: itself or the S3 object it mirrors."""
    if not patterns:
        raise UsageError("No input was given. Specify a file, a directory or a glob, or set input.interactions.")
    try:
        origins = list(dict.fromkeys(path for pattern in patterns for path in _expand_pattern(pattern)))
        with ThreadPoolExecutor(_CONCURRENT_DOWNLOADS) as pool:
            map_origins = pool.map if any(isinstance(path, S3Path) for path in origins) else map
            origin_by_path = dict(zip(map_origins(mirror_locally, origins), origins, strict=True))
        files = sorted({path.resolve(): path for path in origin_by_path}.values())
        for path in files:
            _require_content(path)
    except RecpipeError:
        raise
    except OSError as error:
        raise make_access_error(error.filename, error) from None
    return {path: origin_by_path[path] for path in files}


def make_access_error(path: Path, error: OSError) -> UsageError:
    return UsageError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.")


def is_data_file(name: str) -> bool:
    return bool(_DATA_FILE.search(name))


def _expand_pattern(pattern: str) -> list[StoragePath]:
    path = parse_path(pattern)
    # An existing path such as "sales [old].csv" is not interpreted as a glob.
    matches = [path] if path.exists() else _match_glob(path)
    files = [file for match in matches for file in (_list_data_files(match) if match.is_dir() else [match])]
    files = _exclude_workspaces(files, path if matches == [path] else _get_glob_root(path))
    if pattern and files:
        return files
    if pattern and path.is_dir():
        raise UsageError(
            f"The directory {pattern} holds no data files ({', '.join(DATA_SUFFIXES)}, plain or compressed). "
            "Specify a file with another extension by its own path."
        )
    relative = f"; it is relative to {Path.cwd()}" if isinstance(path, Path) else ""
    if set(pattern) & set("*?["):
        raise UsageError(f"No file matches {pattern}. Check the pattern{relative}.")
    raise UsageError(f"{pattern or 'An empty path'} does not exist. Check the path{relative}.")


def _get_glob_root(pattern: StoragePath) -> StoragePath:
    """Return the deepest directory of `pattern` that has no wildcard."""
    while set(str(pattern)) & set("*?["):
        pattern = pattern.parent
    return pattern


def _exclude_workspaces(files: list[StoragePath], root: StoragePath) -> list[StoragePath]:
    """Drop the files of workspaces below `root`. If `root` is itself a workspace, drop only what recpipe writes."""
    relative_parts = [PurePosixPath(str(file)).parts[len(PurePosixPath(str(root)).parts) :] for file in files]
    candidates = {
        parts[:index] for parts in relative_parts for index, name in enumerate(parts) if name in _WORKSPACE_ENTRIES
    }
    workspaces = {parts for parts in candidates if _is_workspace(root / "/".join(parts))}
    if () in workspaces:
        workspaces = workspaces - {()} | {(name,) for name in _WORKSPACE_ENTRIES}
    return [
        file
        for file, parts in zip(files, relative_parts, strict=True)
        if not any(parts[: len(workspace)] == workspace for workspace in workspaces)
    ]


def _is_workspace(directory: StoragePath) -> bool:
    return any(any(directory.glob(marker)) for marker in _WORKSPACE_MARKERS)


def _match_glob(pattern: StoragePath) -> Sequence[StoragePath]:
    if isinstance(pattern, S3Path):
        return S3Path(pattern.bucket).glob(pattern.key)
    return [Path(match) for match in glob.glob(str(pattern), recursive=True)]  # noqa: PTH207


def _list_data_files(directory: StoragePath) -> list[StoragePath]:
    """List data files recursively, excluding hidden files, markers such as _SUCCESS, and Excel lock files."""
    if isinstance(directory, S3Path):
        data_files = (file for file in directory.list_objects() if is_data_file(file.name))
        return [
            file
            for file in data_files
            if not any(part.startswith(_HIDDEN_PREFIXES) for part in file.relative_to(directory).parts)
        ]
    files: list[StoragePath] = []
    for path in directory.iterdir():
        if path.name.startswith(_HIDDEN_PREFIXES):
            continue
        if path.is_dir():
            files += _list_data_files(path)
        elif is_data_file(path.name):
            files.append(path)
    return files


def _require_content(path: Path) -> None:
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is a pipe or a device, and input is read more than once. Save it to a file first.")
    with path.open("rb") as file:
        if not file.read(1):
            raise UsageError(f"{path} is empty (0 bytes). Export it again, or remove it from the input.")
