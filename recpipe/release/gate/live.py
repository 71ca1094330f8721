"""Live metrics: a release's lists, scored on the events that arrived after it was built."""

from dataclasses import dataclass
from statistics import median_low
from typing import Any

import polars as pl
import torch

from recpipe.core.graph import Ratings
from recpipe.data.edges import IdMaps
from recpipe.evaluation.intervals import Estimate, bootstrap_ratios
from recpipe.evaluation.lengths import is_informative, limit_list_length
from recpipe.evaluation.lists import compute_accuracy
from recpipe.evaluation.settings import EvaluateSettings
from recpipe.evaluation.summary import summarise_ratings
from recpipe.ranking.settings import ExportSettings
from recpipe.release.gate.recall_margin import MARGIN_LIST_LENGTHS, MIN_USERS, RecallMargin, compute_recall_margins
from recpipe.release.gate.watermark import get_watermark
from recpipe.release.item_rules import evaluate_item_rules
from recpipe.release.recommender import Recommender
from recpipe.schemas.stage_results import GraphResult, ReleaseMetadata
from recpipe.serialization.arrays import to_tensor
from recpipe.store.artifact import Artifact

_PAIR = ["user", "item"]
_INDEX_PAIR = ["user_index", "item_index"]
_MAX_USERS = 50_000  # above this count, a sample is scored
_CPU = torch.device("cpu")


@dataclass(frozen=True)
class LiveMetrics:
    summary: dict[str, Any]  # stored in the run record
    k: int  # the list length of the margins
    periods: dict[str, dict[str, RecallMargin]]  # by period name, oldest first, and by control


def score_live(release: Artifact, events: pl.LazyFrame, timezone: str) -> LiveMetrics | None:
    """Return None if `events` has no new positive pair that the lists of `release` could have contained."""
    metadata, graph = release.get_result(ReleaseMetadata), release.open_child("model/graph")
    assert graph
    export, watermark = ExportSettings.from_stored(metadata.settings["export"]), get_watermark(release)
    ids, edges = IdMaps(graph.read_table("users")["user"], graph.read_table("items")["item"]), graph.read_table("edges")
    new_events = ids.add_indices((events.filter(pl.col("timestamp") > watermark) if watermark else events).collect())
    seen_edges = edges.filter(pl.col("is_seen").fill_null(True)) if "is_seen" in edges else edges
    new_pair_events = new_events.join(seen_edges, on=_INDEX_PAIR, how="anti")
    # Without a watermark, only a pair that the release has not seen is certainly new.
    positives = _filter_positives(
        new_events
        if watermark
        else new_pair_events.with_columns(timestamp=pl.lit(None, new_events["timestamp"].dtype)),
        graph.get_result(GraphResult).like_threshold,
    )
    if target_types := metadata.target_event_types:  # those that the release was evaluated on
        positives = positives.filter(pl.col("event").is_in(target_types))
    item_rules = evaluate_item_rules(
        positives["item"].unique(), release.read_table("items") if release.has_table("items") else None, export.rules
    )
    pairs = (
        positives.join(item_rules.drop_nulls("barred"), on="item", how="anti")
        .group_by(_PAIR)
        .agg(day=pl.min("timestamp").dt.convert_time_zone(timezone).dt.date())
    )

    user_indices = positives["user_index"].unique().sort()
    user_indices = user_indices.filter(user_indices < len(ids.users)).gather_every(len(user_indices) // _MAX_USERS + 1)
    lists = (
        release.scan_table("recommendations")
        .filter(pl.col("user").is_in(ids.users[user_indices].implode()), source="model")
        .collect()
    )
    seen_edges = seen_edges.filter(pl.col("user_index").is_in(user_indices.implode()) & export.exclude_seen)
    seen = pl.DataFrame([ids.users[seen_edges["user_index"]], ids.items[seen_edges["item_index"]]])
    truth = pairs.join(lists, on="user", how="semi").join(seen, on=_PAIR, how="anti")
    if truth.is_empty():
        return None

    eligible_items = (
        release.read_table("rules").filter(pl.col("barred").is_null())["item"]
        if release.has_table("rules")
        else ids.items
    )
    candidate_count = _count_candidates(truth, seen, eligible_items)
    lengths = {min(k, export.k) for k in EvaluateSettings.from_stored(metadata.settings["evaluate"]).k}
    estimates = _estimate_list_metrics(
        lists, truth, sorted({limit_list_length(min(lengths), candidate_count), *lengths})
    )
    estimates = {name: estimate for name, estimate in estimates.items() if is_informative(name, candidate_count)}
    if metadata.task == "rating":
        rated_events = new_events.join(edges, on=_INDEX_PAIR, how="anti").drop_nulls("rating")
        rated_events = rated_events.filter(pl.col("user_index") < len(ids.users))
        estimates |= _estimate_rating_metrics(release, rated_events)
    summary = {
        "release": release.path.name,
        "since": watermark and watermark.isoformat(),
        "until": (until := new_events.select(pl.max("timestamp")).item()) and until.isoformat(),
        "users": truth["user"].n_unique(),
        "metrics": {name: estimate.value for name, estimate in estimates.items()},
        "intervals": {name: [estimate.low, estimate.high] for name, estimate in estimates.items()},
        "expected": {name: metadata.metrics[name] for name in estimates if name in metadata.metrics},
    }
    margin_length = max(
        (k for k in MARGIN_LIST_LENGTHS if k <= max(lengths) and is_informative(f"recall@{k}", candidate_count)),
        default=1,
    )
    periods, period_names = group_days_into_periods(truth)
    margins = compute_recall_margins(
        lists, pairs.join(periods, on="day", nulls_equal=True), seen, margin_length, len(eligible_items)
    )
    return LiveMetrics(summary, margin_length, {period_names[period]: margins[period] for period in margins})


def group_days_into_periods(truth: pl.DataFrame) -> tuple[pl.DataFrame, dict[int, str]]:
    """Return a table of each `day` and its `period`, and the name of each period.

    A period is a single day, so that good days cannot mask a bad one, unless it needs more days to reach `MIN_USERS`.
    """
    rows, period_names, pending_days, users = [], dict[int, str](), [], set[str]()
    for day, day_users in truth.group_by("day").agg(pl.col("user").unique()).sort("day", descending=True).iter_rows():
        pending_days.append(day)
        users.update(day_users)
        if len(users) >= MIN_USERS:
            period = -len(period_names)
            period_names[period] = (
                f"{day} to {pending_days[0]}" if len(pending_days) > 1 else str(day or "the new rows")
            )
            rows += [(pending_day, period) for pending_day in pending_days]
            pending_days, users = [], set()
    return pl.DataFrame(rows, {"day": pl.Date, "period": pl.Int64}, orient="row"), period_names


def _filter_positives(events: pl.DataFrame, like_threshold: float | None) -> pl.DataFrame:
    events = events.filter(pl.col("weight").fill_null(1) > 0)  # a dislike has a negative weight
    if like_threshold is None:
        return events
    return events.filter(pl.col("rating").fill_null(like_threshold) >= like_threshold)


def _count_candidates(truth: pl.DataFrame, seen: pl.DataFrame, eligible_items: pl.Series) -> int:
    """Return the median over the users of `truth` of the number of `eligible_items` that are not in `seen`."""
    seen_counts = seen.filter(pl.col("item").is_in(eligible_items.implode())).group_by("user").len()
    user_seen_counts = truth.select("user").unique().join(seen_counts, on="user", how="left")["len"].fill_null(0)
    return len(eligible_items) - int(median_low(user_seen_counts))


def _estimate_list_metrics(lists: pl.DataFrame, truth: pl.DataFrame, lengths: list[int]) -> dict[str, Estimate]:
    relevant_counts = truth.group_by("user").len().sort("user").with_row_index()
    hit_entries = lists.filter(pl.col("rank") <= max(lengths)).join(truth, on=_PAIR, how="semi")
    hit_entries = hit_entries.join(relevant_counts, on="user")
    hits = torch.zeros(relevant_counts.height, max(lengths), dtype=torch.bool)
    hits[to_tensor(hit_entries["index"], _CPU), to_tensor(hit_entries["rank"], _CPU) - 1] = True
    accuracy = {k: compute_accuracy(hits, to_tensor(relevant_counts["len"], _CPU), k) for k in lengths}
    return bootstrap_ratios(
        {f"{name}@{k}": (accuracy[k][name], torch.ones(len(hits))) for k in lengths for name in ("recall", "ndcg")}
    )


def _estimate_rating_metrics(release: Artifact, rated_events: pl.DataFrame) -> dict[str, Estimate]:
    if rated_events.is_empty():
        return {}
    graph, train, cluster = (release.open_child(f"model/{name}") for name in ("graph", "train", "cluster"))
    assert graph and train
    model, rated_events = Recommender.load(graph, train, cluster, _CPU), rated_events.sort(_PAIR)
    assert model.like_threshold is not None
    actual = Ratings(*(to_tensor(rated_events[name], _CPU) for name in ("user_index", "item_index", "rating")))
    predicted = to_tensor(model.predict(rated_events.select(_PAIR))["score"], _CPU)
    return {"rmse": summarise_ratings(predicted, actual, model.like_threshold)["rmse"]}
