"""Id maps, and the aggregation of events into one edge per user-item pair."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from recpipe.data.settings import GraphSettings

_MIN_DECAY = 0.03  # old events remain informative, and must not underflow in half precision
_POSITIVE_SCALE_FRACTION = 5 / 8  # 3.5 on a scale of 1 to 5


@dataclass(frozen=True)
class IdMaps:
    """User and item ids by index. A graph's ids are sorted, so ties break by id."""

    users: pl.Series
    items: pl.Series

    @classmethod
    def from_events(cls, events: pl.DataFrame) -> IdMaps:
        return cls(events["user"].unique().sort(), events["item"].unique().sort())

    def extend_with(self, events: pl.DataFrame) -> IdMaps:
        """Return these maps with the unknown ids of `events` appended."""
        event_ids = IdMaps.from_events(events)
        sides = ((self.users, event_ids.users), (self.items, event_ids.items))
        return IdMaps(*(pl.concat([existing, new.filter(~new.is_in(existing.implode()))]) for existing, new in sides))

    def add_indices(self, pairs: pl.DataFrame) -> pl.DataFrame:
        """Add `user_index` and `item_index`. An unknown id gets the first index past the end."""
        return pairs.with_columns(
            pl.col(ids.name)
            .replace_strict(ids, pl.int_range(len(ids), eager=True), default=len(ids), return_dtype=pl.Int32)
            .alias(f"{ids.name}_index")
            for ids in (self.users, self.items)
        )


def resolve_like_threshold(events: pl.DataFrame, settings: GraphSettings) -> float | None:
    """Return the lowest positive rating, or None if there are no ratings.

    The scale starts at 1 or below, so a log of only 4s and 5s is entirely positive.
    """
    if not events["rating"].count():
        return None
    if settings.like_threshold != "auto":
        return settings.like_threshold
    low, high = events.select(pl.min("rating").clip(upper_bound=1), high=pl.max("rating")).row(0)
    return float(low + _POSITIVE_SCALE_FRACTION * (high - low))


def merge_edges(events: pl.DataFrame, ids: IdMaps, threshold: float | None) -> pl.DataFrame:
    """Return one edge per pair, with summed amounts and the latest rating (the mean, if timestamps tie).

    A pair with a dislike, which has a negative weight, is positive only if it has a later positive event.
    """
    pair = ["user_index", "item_index"]
    rows = ids.add_indices(events).with_columns(pl.col("weight").cast(pl.Float64).fill_null(1))
    if events["rating"].count() and events["timestamp"].count():
        rated_at = pl.when(pl.col("rating").is_not_null()).then("timestamp")
        rows = rows.with_columns(pl.when(rated_at.eq_missing(rated_at.max().over(pair))).then("rating"))
    is_dislike, time, is_disliked = pl.col("weight") < 0, pl.col("timestamp"), pl.lit(False)
    if (rows["weight"] < 0).any():
        is_superseded = time.filter(~is_dislike).max() > time.filter(is_dislike).max()
        is_disliked = is_dislike.any() & ~is_superseded.fill_null(False)
    flags = {"disliked": is_disliked}
    if has_target_types := "is_target" in events and events["is_target"].count() > 0:
        flags |= {"is_target": pl.col("is_target").any(), "is_seen": (pl.col("is_target") | is_dislike).any()}
    edges = (
        rows.group_by(pair)
        .agg(pl.col("weight").abs().sum(), pl.col("rating").cast(pl.Float64).mean(), time.max(), **flags)
        .sort(pair)
    )
    age = (pl.max("timestamp") - pl.col("timestamp")).dt.total_seconds() / 86_400
    rating = pl.col("rating").cast(pl.Float32)
    is_positive = pl.lit(True) if threshold is None else (rating >= pl.lit(threshold, pl.Float32)).fill_null(True)
    return edges.select(
        *pair,
        weight=pl.lit(1, pl.Float32),
        liked=is_positive & ~pl.col("disliked"),
        rating=rating,
        age=age.fill_null(age.max()).cast(pl.Float32),
        amount="weight",
        is_target=pl.col("is_target") if has_target_types else pl.lit(None, pl.Boolean),
        is_seen=pl.col("is_seen") | ~is_positive if has_target_types else pl.lit(None, pl.Boolean),
    )


def subsample_users(
    ids: IdMaps, edges: pl.DataFrame, edge_count: int, required_users: pl.Series
) -> tuple[IdMaps, pl.DataFrame]:
    """Keep `required_users`, a fixed random sample of users with about `edge_count` edges, and every item."""
    is_sampled = np.random.default_rng(0).random(len(ids.users)) < edge_count / edges.height
    is_sampled |= ids.users.is_in(required_users.implode()).to_numpy()
    users = edges["user_index"].to_numpy()
    renumbered = edges.with_columns(user_index=(is_sampled.cumsum(dtype="i4") - 1)[users])
    return IdMaps(ids.users.filter(is_sampled), ids.items), renumbered.filter(is_sampled[users])


def compute_edge_weights(edges: pl.DataFrame, settings: GraphSettings) -> pl.DataFrame:
    """Convert summed amounts to weights. With log weighting, the median amount gives 1, and 1,000 times it 10."""
    amount = pl.col("amount")
    weight = (1 + amount / amount.median()).log(2) if settings.weighting == "log" else pl.lit(1.0)
    if not isinstance(settings.half_life_days, str):
        decay = pl.lit(0.5).pow(pl.col("age").cast(pl.Float64).fill_null(0) / settings.half_life_days)
        decay = _MIN_DECAY + (1 - _MIN_DECAY) * decay
        weight = weight * decay / decay.mean()
    return edges.with_columns(weight=weight.cast(pl.Float32))
