"""A synthetic log with timestamps, to which each scheduled run can add a day."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

LEAN = {"cluster.method": "none", "graph.half_life_days": "none", "graph.weighting": "binary", "export.k": 10}


def make_shop_log(days, corrupt_last=False):
    """Each day, 120 of 300 users buy three items from their own tenth of 200."""
    rng, rows = np.random.default_rng(0), []
    for day in range(days):
        for user in rng.choice(300, 120, replace=False):
            preferred_items = rng.choice(20, 3, replace=False) * 10 + user % 10
            for item in rng.choice(200, 3) if corrupt_last and day == days - 1 else preferred_items:
                rows.append(
                    (f"u{user}", f"i{item}", datetime(2024, 1, 1, tzinfo=UTC) + timedelta(day, minutes=int(user)))
                )
    return pl.DataFrame(rows, ["user", "item", "timestamp"], orient="row")
