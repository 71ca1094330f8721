"""What stages report to their run's record, and the one function that adds it."""

from dataclasses import dataclass, field
from typing import Any, assert_never

from recpipe.schemas.stage_results import EvaluateResult
from recpipe.store.runs.records import CheckResult, RunRecord, StageRecord, Status, edit_run_record
from recpipe.store.workspace import Workspace


@dataclass(frozen=True)
class CheckReport:
    """The outcome of the data checks or of the gate."""

    check_results: list[CheckResult]
    warnings: list[str]
    as_of: str | None
    live: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class ModelSelection:
    model: str
    task: str


@dataclass(frozen=True)
class SearchReport:
    search: dict[str, Any]
    warnings: list[str]


@dataclass(frozen=True)
class EvaluationReport:
    result: EvaluateResult
    artifacts: dict[str, str]  # locations, by stage
    selected_hyperparameters: dict[str, Any]
    environment: dict[str, Any]


@dataclass(frozen=True)
class RunOutcome:
    """`status` stays `running` for a release that is about to be published or held; the history then decides it."""

    status: Status
    release: str | None = None
    error: str | None = None
    warnings: list[str] = field(default_factory=list)
    check_results: list[CheckResult] = field(default_factory=list)
    previous: str | None = None  # set if the current release changed during the run


type RunResult = StageRecord | CheckReport | ModelSelection | SearchReport | EvaluationReport | RunOutcome


def record_result(workspace: Workspace, run_id: str, result: RunResult) -> None:
    with edit_run_record(workspace, run_id) as record:
        _apply_result(record, result)


def _apply_result(record: RunRecord, result: RunResult) -> None:
    match result:
        case StageRecord():
            record.stages.append(result)
        case CheckReport():
            record.as_of, record.live = result.as_of, result.live
            record.findings += result.check_results
            record.warnings += result.warnings
        case ModelSelection():
            record.model, record.task = result.model, result.task
        case SearchReport():
            record.search = result.search
            record.warnings += result.warnings
        case EvaluationReport(result=evaluation):
            record.metrics, record.intervals = evaluation.metrics, evaluation.intervals
            record.baselines, record.choices = evaluation.baselines, result.selected_hyperparameters
            record.artifacts, record.environment = result.artifacts, result.environment
            record.warnings += evaluation.warnings
        case RunOutcome():
            record.status, record.release, record.error = result.status, result.release, result.error
            record.previous = result.previous or record.previous
            record.findings += result.check_results
            record.warnings += result.warnings
        case _:
            assert_never(result)
