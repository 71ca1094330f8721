"""`recpipe.list_runs` and `recpipe.read_artifact`: a workspace's contents as polars data frames."""

import polars as pl

from recpipe.api.runs import PathLike
from recpipe.base.errors import UsageError
from recpipe.report.run_artifacts import RunArtifacts, scan_verified_table
from recpipe.report.run_listing import find_run, load_run_summaries
from recpipe.store.runs.records import RunRecord
from recpipe.store.workspace import Workspace

_RUN_COLUMNS = pl.Schema(
    {
        "run_id": pl.String(),
        "started": pl.String(),
        "status": pl.String(),
        "current": pl.Boolean(),
        "model": pl.String(),
        "method": pl.String(),
        "tags": pl.List(pl.String),
        "settings": pl.List(pl.String),
        "seconds": pl.Float64(),
        "release": pl.String(),
        "report": pl.String(),
        "note": pl.String(),
    }
)


def list_runs(workspace: PathLike = "workspace") -> pl.DataFrame:
    """Return one row for each run, newest first, with a column for each headline metric on test.

    `method` is `graphkga`, `galore` or null. `settings` lists the non-default settings in the syntax of `--set`.
    """
    store = Workspace.from_path(workspace)
    summaries = load_run_summaries(store)[::-1]
    rows = [
        summary
        | summary["metrics"]
        | {key: summary[key] and str(store.root / summary[key]) for key in ("release", "report")}
        for summary in summaries
    ]
    metric_columns = {name: pl.Float64() for summary in summaries for name in summary["metrics"]}
    return pl.from_dicts(rows, schema={**_RUN_COLUMNS, **metric_columns}).with_columns(
        pl.col("started").str.to_datetime("%Y-%m-%d %H:%M", time_zone="UTC", strict=False)
    )


def read_artifact(
    stage: str,
    table: str,
    run: str | RunRecord | None = None,
    workspace: PathLike = "workspace",
    *,
    refit: bool = False,
) -> pl.DataFrame:
    """Return a table that `stage` wrote for the evaluated fit or, with `refit`, for the refit on all rows.

    `run` is a record, a run id or a unique prefix or suffix of one, `previous`, `current`, or by default `latest`.
    """
    store = Workspace.from_path(workspace)
    artifacts = RunArtifacts(store, find_run(store, run.run_id if isinstance(run, RunRecord) else run or "latest"))
    step = artifacts.require_step(stage, refit)
    subject = f"The stage {stage} of run {artifacts.record.run_id}"
    if not step.artifact:
        raise UsageError(f"{subject} has no tables. It was {step.note}.")
    if not (main_artifact := artifacts.open_location(step.artifact)):
        raise UsageError(f"{subject} has been pruned: {step.artifact} is missing. Run again to rebuild it.")
    helper_artifacts = (artifacts.open_location(helper.artifact) for helper in artifacts.list_helper_steps(step))
    candidates = [main_artifact, *filter(None, helper_artifacts)]
    for artifact in candidates:
        if artifact.has_table(table):
            return scan_verified_table(artifact, table).collect()
    table_names = dict.fromkeys(name for artifact in candidates for name in artifact.tables)
    raise UsageError(f"{subject} has no table {table!r}. Its tables are: {', '.join(table_names) or 'none'}.")
