"""The data that `recpipe inspect` prints for a run or one of its steps."""

from typing import Any

import polars as pl

from recpipe.report.run_artifacts import (
    ITEM_COLUMNS,
    RunArtifacts,
    get_step_label,
    get_step_outcome,
    scan_verified_table,
)
from recpipe.store.artifact import Artifact
from recpipe.store.runs.records import StageRecord, list_run_ids, load_run

_MAX_LIST_ENTRIES = 4


def describe_run(run: RunArtifacts) -> dict[str, Any]:
    record = run.record
    steps = [_describe_step(run, step) for step in record.stages]
    return {"run_id": record.run_id, "status": record.status, "error": record.error, "stages": steps}


def describe_stage(run: RunArtifacts, stage: str, refit: bool, row_limit: int) -> dict[str, Any]:
    """`stage` is a stage's name, or the number of one of the run's steps."""
    step = _find_step(run, stage, refit)
    description = _describe_step(run, step)
    if step.cached:
        description["why"] += (
            f" as in run {building_run_id}, which built it"
            if (building_run_id := _find_building_run_id(run, step))
            else ""
        )
    artifact = run.open_location(step.artifact)
    lineage = [_describe_step(run, source) for source in run.list_lineage(step) if source.artifact != step.artifact]
    return description | {
        "run_id": run.record.run_id,
        "other_steps": [_get_step_number(run, other) for other in run.list_steps(step.name) if other is not step],
        "lineage": [source | {"direct": source["location"] in step.inputs} for source in lineage],
        "tables": artifact and [_describe_table(run, artifact, name, row_limit) for name in artifact.tables],
    }


def _find_step(run: RunArtifacts, stage: str, refit: bool) -> StageRecord:
    steps = run.record.stages
    if stage.isdecimal() and 1 <= int(stage) <= len(steps):
        return steps[int(stage) - 1]
    return run.require_step(stage, refit)


def _describe_step(run: RunArtifacts, step: StageRecord) -> dict[str, Any]:
    skip_reason = step.note.removeprefix("skipped: ")
    reuse_reason = "same inputs, settings and code"
    return {
        "step": _get_step_number(run, step),
        "stage": step.name,
        "label": get_step_label(step),
        "phase": step.phase,
        "outcome": get_step_outcome(step),
        "why": skip_reason if not step.artifact else reuse_reason if step.cached else step.why,
        "result": step.note if step.artifact else None,
        "seconds": step.seconds,
        "peak_bytes": step.peak_bytes,
        "location": step.artifact,
        "artifact": step.artifact and str(run.workspace.root / step.artifact),
    }


def _get_step_number(run: RunArtifacts, step: StageRecord) -> int:
    return next(number for number, other in enumerate(run.record.stages, 1) if other is step)


def _find_building_run_id(run: RunArtifacts, step: StageRecord) -> str | None:
    for run_id in reversed(list_run_ids(run.workspace)):
        record = load_run(run.workspace, run_id) if run_id <= run.record.run_id else None
        if record and any(other.artifact == step.artifact and not other.cached for other in record.stages):
            return run_id
    return None


def _describe_table(run: RunArtifacts, artifact: Artifact, name: str, row_limit: int) -> dict[str, Any]:
    table = scan_verified_table(artifact, name)
    schema = table.collect_schema()
    expressions = {column: _build_statistic_expressions(pl.col(column), dtype) for column, dtype in schema.items()}
    aliased = (
        value.alias(f"{column} {key}")
        for column, by_statistic in expressions.items()
        for key, value in by_statistic.items()
    )
    statistics = table.select(*aliased, rows=pl.len()).collect().row(0, named=True)
    first_rows = (
        table.select(_abbreviate_column(pl.col(column), dtype) for column, dtype in schema.items())
        .head(row_limit)
        .collect()
    )
    for items in [
        column for column in first_rows if column.name in ITEM_COLUMNS and "title" not in first_rows and run.titles
    ]:
        titles = [run.titles.get(item) for item in items]
        first_rows.insert_column(
            first_rows.get_column_index(items.name) + 1, pl.Series(f"{items.name}_title", titles, pl.String)
        )
    return {
        "file": f"{name}.parquet",
        "bytes": artifact.get_table_path(name).stat().st_size,
        "rows": statistics["rows"],
        "columns": [
            {"column": column, "type": str(dtype.base_type())}
            | {key: statistics[f"{column} {key}"] for key in expressions[column]}
            for column, dtype in schema.items()
        ],
        "first_rows": first_rows.to_dicts(),
    }


def _build_statistic_expressions(column: pl.Expr, dtype: pl.DataType) -> dict[str, pl.Expr]:
    if dtype.is_nested() or dtype == pl.Binary:  # a model's arrays: large, and without useful statistics
        return {}
    expressions = {"nulls": column.null_count()}
    if dtype == pl.String:
        return expressions | {"distinct": column.drop_nulls().n_unique()}
    if dtype.is_float():
        column = column.filter(column.is_finite())
    expressions |= {"min": _abbreviate_column(column.min(), dtype), "max": _abbreviate_column(column.max(), dtype)}
    return expressions if dtype.is_temporal() else expressions | {"mean": column.cast(pl.Float64).mean()}


def _abbreviate_column(column: pl.Expr, dtype: pl.DataType) -> pl.Expr:
    """Convert to short, JSON-compatible values."""
    if dtype == pl.Binary:
        return column.bin.size().cast(pl.String) + " bytes"
    if isinstance(dtype, pl.List):
        entry = pl.element().round(3) if dtype.inner.is_float() else pl.element()
        prefix = column.list.head(_MAX_LIST_ENTRIES).list.eval(entry.cast(pl.String)).list.join(", ")
        suffix = pl.when(column.list.len() > _MAX_LIST_ENTRIES).then(pl.format(", … ({} in all)", column.list.len()))
        return prefix + suffix.otherwise(pl.lit(""))
    if dtype == pl.Datetime:
        return column.dt.to_string("%F %T")
    if dtype.is_float():
        return pl.when(column.is_finite()).then(column)
    return column.cast(pl.String) if dtype.is_temporal() else column
