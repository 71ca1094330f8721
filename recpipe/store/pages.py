"""Reads and writes a workspace's HTML pages and the cached run summaries of its index."""

import json
from typing import Any

from recpipe.store.atomic_files import read_json, write_bytes
from recpipe.store.s3.path import S3Path, StoragePath
from recpipe.store.workspace import Workspace

INDEX_PAGE = "index.html"
_SUMMARIES_FILE = "index.json"  # a cache, which is rebuilt if deleted


def get_report_location(run_id: str) -> str:
    return f"runs/{run_id}/report.html"


def read_page(workspace: Workspace, location: str) -> str:
    """Return an empty string if the page is missing or is not UTF-8."""
    try:
        return (workspace.root / location).read_bytes().decode()
    except OSError, ValueError:
        return ""


def write_page(workspace: Workspace, location: str, html: str) -> None:
    write_bytes(workspace.root / location, html.encode())


def get_record_versions(workspace: Workspace) -> dict[str, str]:
    """Return, by run id, a version string that changes whenever the run's record is saved."""
    return {path.parent.name: _get_file_version(path) for path in workspace.root.glob("runs/*/run.json")}


def _get_file_version(path: StoragePath) -> str:
    if isinstance(path, S3Path):
        return path.get_etag()
    try:
        file_status = path.stat()
    except FileNotFoundError:
        return "missing"
    return f"{file_status.st_mtime_ns} {file_status.st_size}"


def read_summaries(workspace: Workspace) -> dict[str, Any]:
    return read_json(workspace.root / _SUMMARIES_FILE) or {}


def write_summaries(workspace: Workspace, summaries: dict[str, Any]) -> None:
    write_page(workspace, _SUMMARIES_FILE, json.dumps(summaries))
