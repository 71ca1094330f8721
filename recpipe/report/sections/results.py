"""Evaluation results: accuracy by item and user group, coverage, segments and sample lists."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from recpipe.report import charts
from recpipe.report.blocks import Block, Table
from recpipe.report.run_artifacts import RunArtifacts
from recpipe.report.run_summary import get_headline_k, get_model_label
from recpipe.report.sections.dataset import compute_concentration_curve
from recpipe.report.text import format_setting
from recpipe.serialization.weights import read_vectors

_GROUPS_BY_PREFIX = {"": "all items", "head_": "head items", "tail_": "tail items"}
_ACTIVITY_BANDS = (1, 4, 10, 30, 100, 300)  # the lowest event count of each band
_MAX_EXPANDED_SEGMENTS = 20
_SAMPLE_USERS, _SAMPLE_ITEMS, _TYPICAL_ITEMS = 4, 6, 4


def build_result_blocks(run: RunArtifacts) -> Iterator[Block | None]:
    if (metrics := run.read_table("evaluate", "metrics")) is None:
        return
    k = get_headline_k(run.record)
    models = sorted(metrics["model"].unique(maintain_order=True), key=lambda name: name != get_model_label(run.record))
    estimates_by_model = {name: {row[1]: row[2:5] for row in metrics.filter(model=name).iter_rows()} for name in models}

    for metric in ("recall", "ndcg"):
        series = {
            name: {
                group: estimates[key]
                for prefix, group in _GROUPS_BY_PREFIX.items()
                if (key := f"{prefix}{metric}@{k}") in estimates
            }
            for name, estimates in estimates_by_model.items()
        }
        caption = "The head is the most popular fifth of the items, and the tail is the rest. Lines are 95% intervals."
        yield charts.draw_interval_chart(f"Head and tail: {metric}@{k}", series, f"{metric}@{k}", caption)
    yield _draw_activity_chart(run, k)
    yield _draw_coverage_chart(run, k)
    diversity_rows = [
        (key, *(estimates[key][0] if key in estimates else None for estimates in estimates_by_model.values()))
        for name in ("coverage", "tail_share", "gini", "overlap", "new_item_share", "new_item_recall")
        if (key := f"{name}@{k}") in estimates_by_model[models[0]]
    ]
    if diversity_rows:
        caption = (
            "Gini is 0 if all items are shown equally often. Overlap is the share of a list that another also has."
        )
        yield Table("Diversity", ["", *models], diversity_rows, caption)
    yield from _build_segment_blocks(run)
    yield _build_sample_users_table(run)

    names = metrics["metric"].unique(maintain_order=True)
    for sampled, title, caption in (
        (False, "Every metric", "On the test rows, ranking the whole catalogue. In brackets, the 95% interval."),
        (True, "Sampled metrics", "Against sampled negatives: far higher than the metrics above, and not comparable."),
    ):
        metric_names = [name for name in names if ("sampled" in name) == sampled]
        if rows := [
            (name, *(_format_estimate(estimates.get(name)) for estimates in estimates_by_model.values()))
            for name in metric_names
        ]:
            yield Table(title, ["Metric", *models], rows, caption, collapsed=True)


def _format_estimate(estimate: charts.Estimate | None) -> str | None:
    if estimate is None:
        return None
    value, low, high = estimate
    return f"{value:.4f}" if low is None else f"{value:.4f} ({low:.4f} to {high:.4f})"


def _draw_activity_chart(run: RunArtifacts, k: int) -> Block | None:
    per_user, train = run.scan_table("evaluate", "per_user"), run.scan_table("split", "train")
    if per_user is None or train is None:
        return None
    users = per_user.filter(k=k).join(train.group_by("user").len(), on="user", how="left").collect()
    suffixes = [f"–{start - 1}" for start in _ACTIVITY_BANDS[1:]]
    bands = {"no likes": pl.col("cold")} | {
        f"{start}{suffix}": ~pl.col("cold") & pl.col("len").is_between(start, stop, "left")
        for start, stop, suffix in zip(_ACTIVITY_BANDS, (*_ACTIVITY_BANDS[1:], 2**62), (*suffixes, "+"), strict=True)
    }
    rows: dict[str, charts.Estimate] = {}
    for band, is_in_band in bands.items():
        recalls = users.filter(is_in_band).select(pl.len(), pl.mean("recall"), deviation=pl.std("recall"))
        count, mean, deviation = recalls.row(0)
        if count:
            margin = 1.96 * deviation / count**0.5 if count > 1 else 1
            rows[f"{band} (n={count:,})"] = mean, max(mean - margin, 0), min(mean + margin, 1)
    caption = "Users by their number of train events; n counts them. Those with no likes get the popular items."
    return charts.draw_interval_chart("By user activity", {"users": rows}, f"recall@{k}", caption)


def _draw_coverage_chart(run: RunArtifacts, k: int) -> Block | None:
    lists, train = run.scan_table("evaluate", "lists"), run.scan_table("split", "train")
    if lists is None or train is None:
        return None
    event_counts = train.group_by("item").len().collect()["len"]
    list_counts = lists.filter(pl.col("rank") <= k, source="model").group_by("item").len().collect()["len"]
    if list_counts.is_empty():
        return None
    series = {
        f"entries in a top {k}": compute_concentration_curve(list_counts, len(event_counts)),
        "events": compute_concentration_curve(event_counts, len(event_counts)),
    }
    caption = (
        f"{len(list_counts):,} of {len(event_counts):,} items are in some test user's top {k}. "
        "Where the lists' curve is the higher one, they favour fewer items than users do."
    )
    return charts.draw_line_chart("Coverage", series, "% of items, most frequent first", "% of the total", caption)


def _build_segment_blocks(run: RunArtifacts) -> Iterator[Block]:
    artifact = run.open_stage("cluster")
    if not artifact:
        return
    segments = artifact.read_table("segments")
    for side in ("item", "user"):
        centres = read_vectors(artifact.scan_table("centres"), side).astype(float)
        left, values, _ = np.linalg.svd(centres - centres.mean(0), full_matrices=False)
        positions = np.pad((left * values)[:, :2], ((0, 0), (0, 2))).tolist()
        rows = [
            (segment, size, ", ".join(run.label_items(items[:_TYPICAL_ITEMS])))
            for _, segment, size, items in segments.filter(side=side).iter_rows()
        ]
        points = [
            (positions[index][0], positions[index][1], size, str(index), f"{size:,} {side}s: {items}")
            for index, size, items in rows
        ]
        caption = "Segments that are alike lie close together, and larger ones have larger circles."
        yield charts.draw_bubble_chart(f"Map of the {side} segments", points, caption)
        header, collapsed = (
            ["Segment", f"{side.capitalize()}s", "Typical items"],
            side == "item" or len(rows) > _MAX_EXPANDED_SEGMENTS,
        )
        yield Table(f"Typical items of the {side} segments", header, rows, wide=True, collapsed=collapsed)


def _build_sample_users_table(run: RunArtifacts) -> Block | None:
    """Sample users at evenly spaced activity quantiles, with their released lists or else the evaluated ones."""
    lists: pl.LazyFrame | None
    if release := run.open_location(run.record.release):
        lists, events = release.scan_table("recommendations"), run.scan_table("validate", "clean")
        caption = "The lists are those in the release."
    else:
        lists, events = run.scan_table("evaluate", "lists"), run.scan_table("split", "train")
        caption = "The lists are those that were measured, from the train rows."
    if lists is None or events is None:
        return None
    model_users = lists.filter(rank=1, source="model").select("user")
    counts = events.group_by("user").len().join(model_users, on="user").sort("len", "user").collect()
    if counts.is_empty():
        return None
    sample_counts = counts[
        sorted({(2 * index + 1) * counts.height // (2 * _SAMPLE_USERS) for index in range(_SAMPLE_USERS)})
    ]
    is_sampled = pl.col("user").is_in(sample_counts["user"].implode())
    histories = (
        events.filter(is_sampled).sort("timestamp", descending=True, nulls_last=True, maintain_order=True).collect()
    )
    top_lists = lists.filter(is_sampled, pl.col("rank") <= _SAMPLE_ITEMS).collect()
    rows = []
    for number, (user, count) in enumerate(sample_counts.iter_rows(), 1):
        latest = histories.filter(user=user).unique("item", keep="first", maintain_order=True).head(_SAMPLE_ITEMS)
        history = [
            name if rating is None else f"{name}, rated {format_setting(rating)}"
            for name, rating in zip(run.label_items(latest["item"].to_list()), latest["rating"], strict=True)
        ]
        rows.append(
            (f"Sample user {number}", count, history, run.label_items(top_lists.filter(user=user)["item"].to_list()))
        )
    header = ["User", "Events", "Latest in their history" if histories["timestamp"].count() else "From their history"]
    caption += " Users are numbered by activity; their ids are withheld."
    return Table("Sample users", [*header, "Top of their list"], rows, caption, wide=True)
