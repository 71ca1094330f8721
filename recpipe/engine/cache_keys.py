"""What a step's cache key covers, and which part of it changed since an earlier run."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from datetime import date
from typing import Any

from pydantic import BaseModel

from recpipe.sources.protocol import DataSource, list_fingerprints
from recpipe.store import hashing
from recpipe.store.runs.records import StageRecord, list_run_ids, load_run
from recpipe.store.workspace import ArtifactRef, Workspace

_MAX_RUNS_SEARCHED = 10


def describe_content(workspace: Workspace, value: Any) -> Any:
    """Convert `value` to JSON, replacing each artifact and data source by hashes of its content."""
    match value:
        case ArtifactRef():
            return workspace.open_artifact(value).get_content_hash(value.table)
        case DataSource():
            return list_fingerprints(value)
        case BaseModel():
            return value.model_dump(mode="json")
        case date():
            return value.isoformat()
        case list() | tuple():
            return [describe_content(workspace, member) for member in value]
        case dict():
            return {key: describe_content(workspace, member) for key, member in value.items()}
    return describe_content(workspace, vars(value)) if is_dataclass(value) else value


def list_input_artifacts(value: Any) -> list[str]:
    """Return the distinct locations of the artifacts that `value` refers to."""
    match value:
        case ArtifactRef():
            return [value.location]
        case dict():
            return list_input_artifacts(list(value.values()))
        case list() | tuple():
            return list(dict.fromkeys(location for member in value for location in list_input_artifacts(member)))
    return list_input_artifacts(vars(value)) if is_dataclass(value) else []


def hash_inputs(arguments: Mapping[str, Any], content: Mapping[str, Any]) -> dict[str, str]:
    """Return a short hash of each entry of `content`, with an entry for each setting that differs from its default."""
    entries: dict[str, Any] = {}
    for name, value in content.items():
        if isinstance(settings := arguments.get(name), BaseModel):
            changed_settings = settings.model_dump(mode="json", exclude_defaults=True)
            entries |= {f"setting {key}": setting for key, setting in changed_settings.items()}
        else:
            entries[f"input {name}" if name in arguments else name] = value
    return {name: hashing.hash_json(value)[:8] for name, value in entries.items()}


def explain_cache_miss(workspace: Workspace, run_id: str, step: StageRecord) -> str:
    """Compare `step` with the most similar step of the same kind, in the latest run that had one."""
    earlier_ids = [other_id for other_id in list_run_ids(workspace) if other_id != run_id]
    for earlier_id in reversed(earlier_ids[-_MAX_RUNS_SEARCHED:]):
        record = load_run(workspace, earlier_id)
        steps = record.stages if record else ()
        matching_steps = [other for other in steps if (other.task, other.phase) == (step.task, step.phase)]
        if any(other.artifact == step.artifact for other in matching_steps):
            return f"its artifact from run {earlier_id} was missing or damaged"
        if matching_steps:
            changes = min((_list_changed_keys(other.given, step.given) for other in matching_steps), key=len)
            return f"changed since run {earlier_id}: {', '.join(changes) or 'its settings'}"
    return "no recent run had built it"


def _list_changed_keys(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    return [name for name in {**new, **old} if old.get(name) != new.get(name)]
