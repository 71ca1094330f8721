"""Rank models evaluated on the same users, with paired bootstrap intervals for their differences."""

from collections.abc import Mapping
from dataclasses import dataclass

import polars as pl
import torch

from recpipe.base.settings import Task
from recpipe.evaluation.intervals import bootstrap_ratios


@dataclass(frozen=True)
class LeaderboardEntry:
    model: str
    value: float
    low: float  # of the 95% interval
    high: float
    difference: float  # from the best model's value, on the same users
    difference_low: float
    difference_high: float

    @property
    def is_clearly_behind(self) -> bool:
        return not self.difference_low <= 0 <= self.difference_high


def rank_models(results: Mapping[str, pl.DataFrame], task: Task) -> list[LeaderboardEntry]:
    """Return the leaderboard, best model first.

    Each frame in `results` has `user`, `total` and `count`. The metric is the ratio of their sums, or its square root
    for the rating task. A user may have one row per fold; the bootstrap resamples users, not rows.
    """
    user_sums = {name: rows.group_by("user").sum().sort("user") for name, rows in results.items()}
    totals = {name: torch.tensor(rows["total"].to_numpy()).double() for name, rows in user_sums.items()}
    counts = torch.tensor(next(iter(user_sums.values()))["count"].to_numpy()).double()
    order = sorted(totals, key=lambda name: float(totals[name].sum()), reverse=task == "ranking")
    model_intervals = bootstrap_ratios({name: (totals[name], counts) for name in order})
    paired_intervals = bootstrap_ratios({name: (totals[name] - totals[order[0]], counts) for name in order})
    exponent = 1.0 if task == "ranking" else 0.5
    values = {name: [(bound or 0.0) ** exponent for bound in model_intervals[name]] for name in order}

    def compute_difference_interval(name: str) -> list[float]:
        # RMSE difference = MSE difference / sum of the two RMSEs.
        divisor = 1.0 if task == "ranking" else values[name][0] + values[order[0]][0] or 1.0
        return [(bound or 0.0) / divisor for bound in paired_intervals[name]]

    return [LeaderboardEntry(name, *values[name], *compute_difference_interval(name)) for name in order]
