"""Applies availability, `export.block` and `export.allow` to each item."""

import polars as pl

from recpipe.ranking.settings import ListRules


def evaluate_item_rules(items: pl.Series, catalogue: pl.DataFrame | None, rules: ListRules) -> pl.DataFrame:
    """Return one row per item, in order, with its `category` and, in `barred`, its exclusion reason or null."""
    rows = pl.DataFrame({"item": items})
    if catalogue is not None:
        rows = rows.join(catalogue, on="item", how="left", maintain_order="left")
    item = pl.col("item")
    is_unavailable = ~pl.col("available") if "available" in rows else pl.lit(False)
    is_not_allowed = (
        pl.lit(False) if rules.allow is None else ~item.is_in(pl.Series(rules.allow, dtype=pl.String).implode())
    )
    return rows.select(
        item,
        category=pl.col("category") if "category" in rows else pl.lit(None, pl.String),
        barred=pl.when(item.is_in(pl.Series(rules.block, dtype=pl.String).implode()))
        .then(pl.lit("blocked"))
        .when(is_unavailable)
        .then(pl.lit("unavailable"))
        .when(is_not_allowed)
        .then(pl.lit("not allowed")),
    )
