"""The recall of lists on a set of events, minus the recall expected by chance. Corrupt events have no margin."""

from typing import NamedTuple

import polars as pl

MARGIN_LIST_LENGTHS = (1, 5, 10, 20, 50)  # a release stores its margin at each of these, so that one fits any export.k
MIN_USERS = 20
_FULL_WEIGHT_EVENT_COUNT = 10  # one-item users are noisy, and wholesalers must not dominate
_MIN_RELATIVE_MARGIN = 0.2  # of the control; smaller margins, such as `popular` over shuffled items, are unstable
_Z_SCORE = 2.5  # above 1.96, because every run repeats the test


class RecallMargin(NamedTuple):
    value: float  # recall minus the control's recall
    error: float  # standard error over users
    control: float
    unit_variance: float  # variance per unit of recall, if events were independent

    @property
    def lower_bound(self) -> float:
        """The lower confidence bound of `value`, clipped at 0."""
        return max(self.value - _Z_SCORE * self.error, 0.0)

    def is_lost(self, expected: float, min_ratio: float) -> bool:
        """Return whether `value` is below `min_ratio` × `expected`, and significantly below the midpoint of the two."""
        midpoint = expected * (1 + min_ratio) / 2
        # A few users without a hit have no sample variance, so the error is at least that implied by `midpoint`.
        error = max(self.error, ((self.control + midpoint) * self.unit_variance) ** 0.5)
        return expected > _MIN_RELATIVE_MARGIN * self.control and self.value < min(
            min_ratio * expected, midpoint - _Z_SCORE * error
        )


def compute_recall_margins(
    lists: pl.DataFrame, events: pl.DataFrame, seen: pl.DataFrame, k: int, item_count: int
) -> dict[int, dict[str, RecallMargin]]:
    """Return, for each `period` of `events`, the margins of recall@`k` over two controls. Pairs in `seen` are ignored.

    `random` is the expected recall if the events' items were drawn uniformly. `shuffled` is the expected recall if
    they were drawn from other users' events of the period, as when an export misaligns the item column.
    """
    top_entries, group_keys = lists.filter(pl.col("rank") <= k), ["period", "user"]
    users = (
        events.join(top_entries, on="user", how="semi")
        .join(seen, on=["user", "item"], how="anti")
        .join(top_entries, on=["user", "item"], how="left")
        .group_by(group_keys)
        .agg(relevant_count=pl.len().cast(pl.Int64), hits=pl.count("rank"))
        .join(events.group_by("period").len("event_count"), on="period")
    )
    # Random draws of a user's seen items are ignored, so the others are drawn from fewer items.
    seen_counts = seen.group_by("user").agg(seen_count=pl.len().cast(pl.Int64))
    users = users.join(seen_counts, on="user", how="left").fill_null(0)
    demand = events.group_by("period", "item").len()
    for name, pairs in (("top_demand", top_entries), ("seen_demand", seen)):
        user_demand = (
            users.select(group_keys).join(pairs, on="user").join(demand, on=["period", "item"]).group_by(group_keys)
        )
        users = users.join(user_demand.agg(pl.sum("len").alias(name)), on=group_keys, how="left").fill_null(0)
    users = users.sort(group_keys).with_columns(
        recall=pl.col("hits") / pl.col("relevant_count"),
        random=(k / (item_count - pl.col("seen_count")).clip(lower_bound=1)).clip(upper_bound=1),
        shuffled=(pl.col("top_demand") - pl.col("hits"))
        / (pl.col("event_count") - pl.col("seen_demand") - pl.col("relevant_count")).clip(lower_bound=1),
    )
    return {
        period: {control: _estimate_margin(rows, control) for control in ("random", "shuffled")}
        for (period,), rows in users.group_by("period", maintain_order=True)
    }


def _estimate_margin(users: pl.DataFrame, control: str) -> RecallMargin:
    relevant_count, control_recall = users["relevant_count"].to_numpy(), users[control].to_numpy()
    weight = relevant_count.clip(max=_FULL_WEIGHT_EVENT_COUNT) / relevant_count.clip(max=_FULL_WEIGHT_EVENT_COUNT).sum()
    user_margins = users["recall"].to_numpy() - control_recall
    value = weight @ user_margins
    error = (weight**2 @ (user_margins - value) ** 2) ** 0.5
    return RecallMargin(*map(float, (value, error, weight @ control_recall, weight**2 @ (1 / relevant_count))))
