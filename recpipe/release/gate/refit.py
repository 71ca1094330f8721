"""Compare the exported lists, which come from a refit on all rows, with the lists that were evaluated."""

from typing import NamedTuple

import polars as pl

from recpipe.release.gate.recall_margin import MIN_USERS
from recpipe.schemas.stage_results import EvaluateResult, SplitResult
from recpipe.store.artifact import Artifact

TOP_LENGTH = 10
_MAX_USERS = 5000
_PAIR = ["user", "item"]


class RefitOverlap(NamedTuple):
    share: float  # of the evaluated top entries that are among the exported top entries
    demand_stability: float = 1.0  # share of the best sellers that are still best sellers in the test period
    list_stability: float = 1.0  # as in `EvaluateResult`: a sequential model is right to follow the test events


def measure_refit_overlap(
    evaluated: Artifact, exported: Artifact, split: Artifact, exclude_seen: bool
) -> RefitOverlap | None:
    """Return None if fewer than `MIN_USERS` users have both lists.

    With `exclude_seen`, the items that a user's test events make seen cannot be exported, so they are removed
    from the evaluated list.
    """
    if not evaluated.has_table("lists"):
        return None
    evaluated_lists = evaluated.scan_table("lists").filter(source="model")
    users = evaluated_lists.select("user").unique().collect()["user"].sort()
    is_sampled = pl.col("user").is_in(users.gather_every(len(users) // _MAX_USERS + 1).implode())
    evaluated_lists = evaluated_lists.filter(is_sampled)
    if exclude_seen:
        seen_events = split.scan_table("test").filter(pl.col("is_target").fill_null(True) | (pl.col("weight") < 0))
        evaluated_lists = evaluated_lists.join(seen_events, on=_PAIR, how="anti")
    exported_lists = exported.scan_table("recommendations").filter(is_sampled, pl.col("rank") <= TOP_LENGTH).collect()
    expected_entries = (
        evaluated_lists.collect()
        .join(exported_lists.group_by("user").len(), on="user")
        .filter(pl.col("rank").rank().over("user") <= pl.col("len"))
    )
    if expected_entries["user"].n_unique() < MIN_USERS:
        return None
    share = expected_entries.join(exported_lists, on=_PAIR, how="semi").height / expected_entries.height
    is_time_split = split.get_result(SplitResult).method == "time"
    demand_stability = _measure_demand_stability(split) if is_time_split else 1.0
    return RefitOverlap(share, demand_stability, evaluated.get_result(EvaluateResult).list_stability)


def _measure_demand_stability(split: Artifact) -> float:
    """Return the overlap between the best sellers of the test rows and of as many of the newest train rows.

    A model that follows trends is right to replace its lists as far as the best sellers were replaced.
    """
    test = split.read_table("test")
    newest_train = split.scan_table("train").top_k(test.height, by=["timestamp", *_PAIR]).collect()
    before, after = (
        set(events.group_by("item").agg(pl.n_unique("user")).top_k(TOP_LENGTH, by=_PAIR)["item"])
        for events in (newest_train, test)
    )
    return len(before & after) / len(before)
