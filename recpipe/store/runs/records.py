"""The run record, and the reading and writing of its `run.json`."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field, fields, replace
from datetime import UTC, datetime
from functools import cache
from typing import Any, Literal

from pydantic import TypeAdapter

from recpipe.base.display import TableDisplay, select_main_metrics
from recpipe.base.errors import RecpipeError
from recpipe.base.run_warnings import collect_warnings, log_recorded_warnings
from recpipe.store.atomic_files import FORMAT_VERSION, read_json, require_known_format, warn_once, write_json
from recpipe.store.runs.schema import StoredLive, StoredSearch, StoredSettings
from recpipe.store.workspace import Workspace

Phase = Literal["evaluate", "refit"]
Status = Literal["running", "published", "unpublished", "held", "stopped", "failed"]


@dataclass(frozen=True)
class StageRecord:
    name: str
    phase: Phase
    cached: bool
    seconds: float
    artifact: str | None  # None if the stage was skipped
    note: str = ""
    task: str = ""  # the kind of step; a stage may have several
    inputs: list[str] = field(default_factory=list)  # the artifacts that it read
    given: dict[str, str] = field(default_factory=dict)  # input hashes, which explain a later run's cache miss
    why: str = ""  # the reason for the cache miss
    peak_bytes: int | None = None


@dataclass(frozen=True)
class CheckResult:
    """The outcome of one check against the workspace's history."""

    stage: Literal["validate", "export"]
    check: str
    passed: bool
    severity: Literal["fail", "warn"]
    observed: str
    allowed: str
    detail: str = ""  # if it did not pass: the cause and the remedy
    accepted: bool = False

    @property
    def is_blocking(self) -> bool:
        return self.severity == "fail" and not (self.passed or self.accepted)


@dataclass(repr=False)
class RunRecord(TableDisplay):
    """Stored with `release` and each `artifact` relative to the workspace."""

    run_id: str
    status: Status = "running"
    release: str | None = None
    report: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    stages: list[StageRecord] = field(default_factory=list)
    intervals: dict[str, list[float]] = field(default_factory=dict)
    baselines: dict[str, dict[str, float]] = field(default_factory=dict)
    choices: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    error: str | None = None  # why it failed, was held or, if scheduled, was a backfill
    previous: str | None = None  # the release that was current when it began, or that a manual change kept current
    model: str | None = None  # the served model, which `auto` may have selected
    task: str | None = None
    as_of: str | None = None
    scheduled: bool = False
    artifacts: dict[str, str] = field(default_factory=dict)  # by stage, of the fit that was evaluated
    findings: list[CheckResult] = field(default_factory=list)
    search: dict[str, Any] = field(default_factory=dict)
    live: dict[str, Any] = field(default_factory=dict)  # the previous release, scored on the events since
    settings: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, Any] = field(default_factory=dict)
    fingerprint: str | None = None  # of the settings, inputs and code
    history_length: int | None = None  # entries in the workspace's history when it began
    tags: list[str] = field(default_factory=list)  # the user's labels
    prefect_flow_run_id: str | None = None  # None unless a Prefect server of the user's tracked the run

    def _get_display_fields(self) -> dict[str, object]:
        return {
            "run_id": self.run_id,
            "status": self.status,
            "model": self.model,
            **select_main_metrics(self.metrics),
            "tags": ", ".join(self.tags),
            "error": self.error,
            "release": self.release,
            "report": self.report,
        }

    @property
    def has_new_release(self) -> bool:
        """Whether `release` is one that this run wrote, rather than an earlier one with the same content."""
        return bool(self.release and self.release.endswith(self.run_id))

    def list_warnings(self) -> list[str]:
        """Return `warnings`, and a line for each check that failed without stopping the run."""
        tolerated = (result for result in self.findings if result.severity == "warn" or result.accepted)
        return [f"{result.check}: {result.detail}" for result in tolerated if not result.passed] + self.warnings

    def with_absolute_paths(self, workspace: Workspace) -> RunRecord:
        """Return a copy whose locations are absolute paths or URLs."""

        def resolve_location(location: str | None) -> str | None:
            return location and str(workspace.root / location)

        stages = [replace(stage, artifact=resolve_location(stage.artifact)) for stage in self.stages]
        artifacts = {stage: str(workspace.root / location) for stage, location in self.artifacts.items()}
        return replace(
            self,
            release=resolve_location(self.release),
            report=resolve_location(self.report),
            stages=stages,
            artifacts=artifacts,
        )


def generate_run_id() -> str:
    """Return a unique id. Ids sort by their time of creation."""
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"[:-3] + secrets.token_hex(2)


def list_run_ids(workspace: Workspace) -> list[str]:
    """Return the ids of the runs that have a record, oldest first."""
    return sorted(path.parent.name for path in workspace.root.glob("runs/*/run.json"))


def load_run(workspace: Workspace, run_id: str) -> RunRecord | None:
    """Return None if `run.json` is missing, or if it is malformed, which logs a warning. Unknown keys are ignored."""
    path = workspace.root / "runs" / run_id / "run.json"
    record = _read_run(workspace, run_id)
    if record and _has_valid_types(record):
        _apply_logged_status(workspace, record)
        return record
    if path.is_file():
        warn_once(f"{path} is malformed, so run {run_id} is ignored.")
    return None


def load_final_record(workspace: Workspace, run_id: str) -> RunRecord:
    """Return the record of a run that has just ended, with absolute paths."""
    if (record := load_run(workspace, run_id)) is None:
        raise RecpipeError(f"The record of run {run_id} was removed from {workspace.root} during the run.")
    return record.with_absolute_paths(workspace)


def _read_run(workspace: Workspace, run_id: str) -> RunRecord | None:
    path = workspace.root / "runs" / run_id / "run.json"
    document = read_json(path) or {}
    if not isinstance(document.get("format"), int):
        return None
    require_known_format(document, path)
    if document.get("run_id") != run_id or "status" not in document:
        return None
    try:
        stages = [_build_dataclass(StageRecord, stage) for stage in document["stages"]]
        findings = [_build_dataclass(CheckResult, result) for result in document.get("findings", ())]
    except KeyError, TypeError:
        return None
    return _build_dataclass(RunRecord, document | {"stages": stages, "findings": findings})


def _build_dataclass[T: (RunRecord, StageRecord, CheckResult)](cls: type[T], document: dict[str, Any]) -> T:
    return cls(**{member.name: document[member.name] for member in fields(cls) if member.name in document})


def _has_valid_types(record: RunRecord) -> bool:
    if record.metrics and not (isinstance(record.settings, dict) and {"evaluate", "export"} <= record.settings.keys()):
        return False
    try:
        _get_validator()((record, record.settings, record.search or None, record.live or None), strict=True)
    except ValueError:
        return False
    return True


@cache
def _get_validator() -> Callable[..., object]:
    adapter = TypeAdapter(
        tuple[RunRecord, StoredSettings, StoredSearch | None, StoredLive | None],
        config={"revalidate_instances": "always"},
    )
    return adapter.validate_python


def _find_logged_status(workspace: Workspace, run_id: str) -> Status | None:
    """Return what the history says of the run's own release. It is written before the record, and takes precedence."""
    actions = {entry.action for entry in workspace.history.read_actions() if entry.release == run_id}
    return "published" if "publish" in actions else "held" if "hold" in actions else None


def _apply_logged_status(workspace: Workspace, record: RunRecord) -> None:
    """Correct, in memory, the record of a run that has changed the history but has not saved its status yet."""
    if record.status == "running" and record.release == f"releases/{record.run_id}":
        record.status = _find_logged_status(workspace, record.run_id) or "running"


def save_logged_status(workspace: Workspace, run_id: str) -> None:
    """Write to the record the status that the history gives the run's release."""
    record, status = _read_run(workspace, run_id), _find_logged_status(workspace, run_id)
    if record and status and record.status != status:
        error = record.error if status == "held" else None
        save_run(workspace, replace(record, status=status, release=f"releases/{run_id}", error=error))


def save_run(workspace: Workspace, record: RunRecord) -> None:
    directory = workspace.root / "runs" / record.run_id
    directory.mkdir(exist_ok=True)
    write_json(directory / "run.json", {"format": FORMAT_VERSION, **asdict(record)})


_detached_record: ContextVar[RunRecord | None] = ContextVar("detached", default=None)


@contextmanager
def detach_run_record(run_id: str) -> Iterator[RunRecord]:
    """Send the block's edits to an empty record in memory, since parallel workers would overwrite each other's."""
    token = _detached_record.set(record := RunRecord(run_id))
    try:
        yield record
    finally:
        _detached_record.reset(token)


def is_detached() -> bool:
    return _detached_record.get() is not None


@contextmanager
def edit_run_record(workspace: Workspace, run_id: str) -> Iterator[RunRecord]:
    if detached_record := _detached_record.get():
        yield detached_record
        return
    record = _read_run(workspace, run_id) or RunRecord(run_id)
    _apply_logged_status(workspace, record)
    original, logged_warnings = asdict(record), set(record.list_warnings())
    yield record
    log_recorded_warnings(warning for warning in record.list_warnings() if warning not in logged_warnings)
    if asdict(record) != original:  # a disk that fills up after publishing must not fail the run
        save_run(workspace, record)


@contextmanager
def record_warnings(workspace: Workspace, run_id: str) -> Iterator[None]:
    """Add the warnings that the block logs to the run's record. The run may have published, so this never fails."""
    with collect_warnings() as warnings:
        try:
            yield
        finally:
            with suppress(OSError, RecpipeError):
                if warnings and (record := _read_run(workspace, run_id)):
                    save_run(workspace, replace(record, warnings=list(dict.fromkeys(record.warnings + warnings))))
