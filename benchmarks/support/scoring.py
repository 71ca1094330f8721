"""Test metrics that are computed without recpipe's code."""

import math
from pathlib import Path

import polars as pl

from benchmarks.support.datasets import PAIR


def score_lists(lists: pl.DataFrame, test_path: Path, k: int = 20) -> dict[str, float]:
    """Return the means at `k` over every user in `test_path`, in plain Python."""

    def group_items_by_user(rows: pl.DataFrame) -> dict[str, list[str]]:
        return dict(rows.select(pl.col(PAIR).cast(pl.String)).group_by("user").agg("item").iter_rows())

    recommended = group_items_by_user(lists.filter(pl.col("rank") <= k).sort("rank"))
    truth = group_items_by_user(pl.read_parquet(test_path))
    gains = [1 / math.log2(rank + 2) for rank in range(k)]
    totals = {"recall": 0.0, "capped_recall": 0.0, "ndcg": 0.0}
    for user, items in truth.items():
        relevant = set(items)
        hit_gains = [gain for item, gain in zip(recommended.get(user, []), gains, strict=False) if item in relevant]
        totals["recall"] += len(hit_gains) / len(relevant)
        totals["capped_recall"] += len(hit_gains) / min(k, len(relevant))
        totals["ndcg"] += sum(hit_gains) / sum(gains[: len(relevant)])
    return {metric: total / len(truth) for metric, total in totals.items()}


def compute_user_recalls(lists: pl.DataFrame, test_pairs: pl.DataFrame, k: int = 20) -> pl.DataFrame:
    """Return `user` and `recall` at `k` for each user of `test_pairs`, sorted by user."""
    matches = test_pairs.join(lists.filter(pl.col("rank") <= k), on=PAIR, how="left")
    return matches.group_by("user").agg(recall=pl.col("rank").is_not_null().mean()).sort("user")


def compute_mean_recall(lists: pl.DataFrame, test_pairs: pl.DataFrame) -> float:
    return float(compute_user_recalls(lists, test_pairs)["recall"].to_numpy().mean())
