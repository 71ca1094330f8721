"""In a log with event types, purchases are predicted, and an item that a user only viewed may be recommended."""

from datetime import timedelta

import polars as pl

import recpipe
from tests.pipeline.shop import LEAN, make_shop_log
from tests.support import read_stage_table

PAIR = ["user", "item"]


def make_funnel_log(days):
    """Every event of `shop` is a view, and every second one leads to a purchase on the next day."""
    views = make_shop_log(days).with_columns(event=pl.lit("view"))
    purchases = views.gather_every(2).with_columns(pl.col("timestamp") + timedelta(1), event=pl.lit("Order Completed"))
    return pl.concat([views, purchases.filter(pl.col("timestamp") <= views["timestamp"].max())])


def test_purchases_are_the_truth_and_a_change_of_targets_passes_the_gate(run, workspace):
    settings = LEAN | {"split.method": "time", "evaluate.k": [10], "gate.max_churn": 0.01, "model.strongest": True}
    every_type = {"input.target_event_types": ["view", "order completed"]}
    before = run(settings | every_type, make_funnel_log(7), model="popular")
    lists = pl.read_parquet(recpipe.load(workspace).path / "recommendations.parquet", glob=False)
    assert lists.join(make_funnel_log(7), on=PAIR).is_empty()

    record = run(settings, log := make_funnel_log(8), model="popular")
    assert record.status == "published" and record.live["users"] > 0
    assert record.metrics["recall@10"] > 0.5 > before.metrics["recall@10"]
    lists = pl.read_parquet(recpipe.load(workspace).path / "recommendations.parquet", glob=False)
    assert lists.join(log.filter(event="Order Completed"), on=PAIR).is_empty()
    assert lists.join(log.filter(event="view"), on=PAIR).height > 0
    buyers = read_stage_table(record, "split", "test").filter("is_target")["user"]
    assert set(read_stage_table(record, "evaluate", "per_user")["user"]) <= set(buyers)

    record = run(settings | {"gate.max_churn": 1}, later_log := make_funnel_log(9), model="popular")
    new_purchases = later_log.filter(event="Order Completed").join(
        log.filter(event="Order Completed"), on=PAIR, how="anti"
    )
    assert record.live["users"] == new_purchases["user"].n_unique() and record.live["metrics"]["recall@10"] > 0.5
