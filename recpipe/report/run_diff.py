"""The data that `recpipe diff` prints for two runs."""

from typing import Any

import polars as pl

from recpipe.release.gate.list_changes import compute_replaced_share
from recpipe.report.run_artifacts import RunArtifacts
from recpipe.report.run_settings import flatten_settings
from recpipe.report.run_summary import get_model_label

_CHURN_LIST_LENGTH = 10
_MOVER_COUNT = 5


def diff_runs(a: RunArtifacts, b: RunArtifacts) -> dict[str, Any]:
    before, after = (
        flatten_settings(run.record.settings) | {"model served": get_model_label(run.record)} for run in (a, b)
    )
    if before["model.name"] != after["model.name"]:  # the settings that only one of the models has did not change
        model_specific_keys = {key for key in before.keys() ^ after.keys() if key.startswith("model.")}
        before, after = (
            {key: value for key, value in settings.items() if key not in model_specific_keys}
            for settings in (before, after)
        )
    return {
        "a": a.record.run_id,
        "b": b.record.run_id,
        "settings": [
            {"setting": key, "a": before.get(key), "b": after.get(key)}
            for key in before | after
            if before.get(key) != after.get(key)
        ],
        "data": _pair_values("figure", _compute_data_statistics(a), _compute_data_statistics(b)),
        "metrics": [
            row | {"intervals_overlap": _check_interval_overlap(a, b, row["metric"])}
            for row in _pair_values("metric", a.record.metrics, b.record.metrics)
        ],
        "churn": _describe_churn(a, b),
    }


def _pair_values(key: str, a: dict[str, Any], b: dict[str, Any]) -> list[dict[str, Any]]:
    pairs = ((name, a.get(name), b.get(name)) for name in a | b)
    return [
        {key: name, "a": x, "b": y, "change": y - x if isinstance(x, int | float) and y is not None else None}
        for name, x, y in pairs
    ]


def _compute_data_statistics(run: RunArtifacts) -> dict[str, Any]:
    clean, quarantine = run.scan_table("validate", "clean"), run.scan_table("validate", "quarantine")
    if clean is None or quarantine is None:
        return {}
    timestamps = pl.col("timestamp")
    aggregates = clean.select(
        pl.len().alias("rows kept"),
        pl.n_unique("user").alias("users"),
        pl.n_unique("item").alias("items"),
        pl.col("rating").cast(pl.Float64).mean().alias("mean rating"),
        timestamps.min().dt.to_string("%F %T").alias("first event"),
        timestamps.max().dt.to_string("%F %T").alias("last event"),
    )
    statistics = aggregates.collect().row(0, named=True) | {
        "rows set aside": quarantine.select(pl.len()).collect().item()
    }
    return {name: value for name, value in statistics.items() if value is not None}


def _check_interval_overlap(a: RunArtifacts, b: RunArtifacts, metric: str) -> bool | None:
    first, second = (run.record.intervals.get(metric) for run in (a, b))
    return first[0] <= second[1] and second[0] <= first[1] if first and second else None


def _describe_churn(a: RunArtifacts, b: RunArtifacts) -> dict[str, Any] | None:
    """Return None unless both runs still have a release."""
    releases = [release for run in (a, b) if (release := run.open_location(run.record.release))]
    if len(releases) < 2:
        return None
    k = min(_CHURN_LIST_LENGTH, *(run.record.settings["export"]["k"] for run in (a, b)))
    top_lists = (
        release.scan_table("recommendations").filter(pl.col("rank") <= k).select("user", "item", "rank")
        for release in releases
    )
    old, new = pl.collect_all(top_lists)
    users, items = (_count_entries(old, new, side) for side in ("user", "item"))
    movers = items.filter(pl.col("change") != 0).sort(-pl.col("change").abs(), "item").head(_MOVER_COUNT)
    titles = a.titles | b.titles
    return {
        "k": k,
        "users_in_both": users.filter(pl.col("a") > 0, pl.col("b") > 0).height,
        "users_gained": users.filter(a=0).height,
        "users_lost": users.filter(b=0).height,
        "share_replaced": compute_replaced_share(old, new),
        "biggest_movers": [{"item": row["item"], "title": titles.get(row["item"])} | row for row in movers.to_dicts()],
    }


def _count_entries(old: pl.DataFrame, new: pl.DataFrame, side: str) -> pl.DataFrame:
    """Count the list entries of each user or item in `old` (column `a`) and `new` (column `b`)."""
    a, b = (lists.group_by(side).agg(pl.len().cast(pl.Int64).alias(name)) for lists, name in ((old, "a"), (new, "b")))
    return a.join(b, on=side, how="full", coalesce=True).fill_null(0).with_columns(change=pl.col("b") - pl.col("a"))
