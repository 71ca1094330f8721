"""Builds the rows of a comparison from the records of its runs."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import polars as pl

from recpipe.base.errors import DataError
from recpipe.base.settings import Task
from recpipe.report.run_summary import get_headline_k
from recpipe.store.artifact import Artifact
from recpipe.store.runs.records import RunRecord, StageRecord, list_run_ids, load_run
from recpipe.store.s3.path import parse_path
from recpipe.store.workspace import Workspace

_FIT_STAGES = ("impute", "graph", "augment", "train", "cluster")


def build_leaderboard(store: Workspace, records: Mapping[str, list[RunRecord]]) -> tuple[str, list[dict[str, Any]]]:
    """Return the metric's name and a row for each label, best first. `records` holds one run for each fold."""
    from recpipe.search.leaderboard import rank_models  # imports torch, which invalid arguments need not wait for

    first_record = next(iter(records.values()))[0]
    task: Task = "rating" if first_record.task == "rating" else "ranking"
    k = get_headline_k(first_record)
    metric, *secondary_metrics = (
        ("rmse", "mae") if task == "rating" else (f"recall@{k}", f"ndcg@{k}", f"tail_recall@{k}")
    )
    totals = {label: pl.concat(_read_user_totals(run, task, k) for run in runs) for label, runs in records.items()}
    user_counts = [frame.group_by("user").agg(pl.sum("count")).sort("user") for frame in totals.values()]
    for label, counts in zip(totals, user_counts, strict=True):
        if not counts.equals(user_counts[0]):
            raise DataError(
                f"{label} and {next(iter(totals))} were measured on different test users, so they cannot be paired. "
                "Give settings that change which users or items are evaluated to all models, with --set."
            )

    executed_stages, rows = _index_executed_stages(store), []
    for entry in rank_models(totals, task):
        runs = records[entry.model]
        executions = [executed_stages.get(location) for run in runs for location in _list_fit_artifacts(run)]
        stages = list(filter(None, executions)) if all(executions) else []  # a record may have been pruned
        metric_names = [name for name in secondary_metrics if all(name in run.metrics for run in runs)]
        rows.append(
            asdict(entry)
            | {
                "clearly_behind": entry.is_clearly_behind,
                "metrics": {name: sum(run.metrics[name] for run in runs) / len(runs) for name in metric_names},
                "seconds": sum(stage.seconds for stage in stages) / len(runs) if stages else None,
                "peak_bytes": max((stage.peak_bytes or 0 for stage in stages), default=None),
                "runs": [run.run_id for run in runs],
            }
        )
    return metric, rows


def open_stage_artifact(record: RunRecord, stage: str) -> Artifact:
    """`record` must have absolute paths."""
    artifact = Artifact.from_path(parse_path(record.artifacts[stage]))
    assert artifact
    return artifact


def _read_user_totals(record: RunRecord, task: Task, k: int) -> pl.DataFrame:
    artifact = open_stage_artifact(record, "evaluate")
    if task == "rating" and artifact.has_table("rating_errors"):
        return artifact.read_table("rating_errors").select("user", total="squared_error", count="ratings")
    if task == "ranking" and f"recall@{k}" in record.metrics:
        return artifact.read_table("per_user").filter(k=k, cold=False).select("user", total="recall", count=pl.lit(1))
    raise DataError("The test rows hold nothing to measure the models on. Add more history, or use fewer --folds.")


def _list_fit_artifacts(record: RunRecord) -> list[str]:
    locations = (stage.artifact for stage in record.stages if stage.name in _FIT_STAGES)
    return list(dict.fromkeys(filter(None, locations)))


def _index_executed_stages(store: Workspace) -> dict[str | None, StageRecord]:
    """Map each artifact to its latest uncached execution, so that a cached stage counts with its original cost."""
    records = (load_run(store, run_id) for run_id in list_run_ids(store))
    stages = (stage for record in records if record for stage in record.with_absolute_paths(store).stages)
    return {stage.artifact: stage for stage in stages if not stage.cached}
