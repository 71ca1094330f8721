"""The Prefect artifacts of a run: its metrics, its data-quality results and the location of its report."""

from typing import Any

from prefect.artifacts import create_markdown_artifact, create_table_artifact

from recpipe.base.run_warnings import logger
from recpipe.engine.connection import is_run_tracked
from recpipe.engine.events import get_workspace_slug
from recpipe.engine.flow import describe_outcome
from recpipe.store.runs.records import RunRecord, load_run
from recpipe.store.workspace import Workspace

_CHECK_COLUMNS = ("check", "passed", "observed", "allowed", "detail")


def create_run_artifacts(workspace: Workspace, run_id: str) -> None:
    """The run's outcome is final by now, so a failure only logs a warning."""
    try:
        if not (is_run_tracked() and (record := load_run(workspace, run_id))):
            return
        key_prefix = f"recpipe-{get_workspace_slug(workspace)}"
        if metric_rows := _list_metric_rows(record):
            description = f"Metrics of {record.model} on the test rows, with 95% intervals"
            create_table_artifact(metric_rows, f"{key_prefix}-metrics", description)
        if check_rows := _list_check_rows(workspace, record):
            create_table_artifact(check_rows, f"{key_prefix}-quality", "Data checks and gate checks, failures first")
        create_markdown_artifact(_describe_run(workspace, record), f"{key_prefix}-report", "Outcome and report")
    except Exception as error:
        logger.warning("Could not send the results to Prefect: %s", error)


def _list_metric_rows(record: RunRecord) -> list[dict[str, Any]]:
    return [
        {"metric": name, record.model or "model": value}
        | dict(zip(("low", "high"), record.intervals.get(name, (None, None)), strict=True))
        | {f"{baseline} (baseline)": metrics.get(name) for baseline, metrics in record.baselines.items()}
        for name, value in record.metrics.items()
    ]


def _list_check_rows(workspace: Workspace, record: RunRecord) -> list[dict[str, Any]]:
    checks = {result.check: vars(result) for result in record.findings}
    for step in record.stages:
        if step.name == "validate" and step.artifact and (artifact := workspace.find_artifact(step.artifact)):
            checks = {row["check"]: row for row in artifact.read_table("checks").to_dicts()} | checks
    rows = [{column: check.get(column) for column in _CHECK_COLUMNS} for check in checks.values()]
    return sorted(rows, key=lambda row: bool(row["passed"]))


def _describe_run(workspace: Workspace, record: RunRecord) -> str:
    record = record.with_absolute_paths(workspace)
    values = {"Run": record.run_id, "Model": record.model, "Report": record.report, "Release": record.release}
    lines = [f"- {name}: `{value}`" for name, value in values.items() if value]
    return "\n".join([describe_outcome(record), "", *lines])
