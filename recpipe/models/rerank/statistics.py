"""The reranker's features that describe an item, a row or one of a row's own items. Times are in windows."""

from dataclasses import replace

import torch
from torch import Tensor

from recpipe.models.sequence.history import History
from recpipe.models.sequence.trending import compute_shares

_HALF_LIVES = (1 / 64, 1 / 16, 1 / 4, 1, 4)
_MIN_AGE = 0.02  # bounds the reciprocal of an age
_MAX_IDLE_TIME = 1000
_MAX_EVENT_TYPES = 6
_RATE_DAMPING = 5
_SESSION_EVENTS = 10


def describe_items(history: History) -> dict[str, Tensor]:
    """Return the (items,) features that ignore time. Popularity is a share, so it is comparable between cutoffs."""
    pairs, is_target = history.pairs, history.events.is_target.float()
    user_counts = pairs.columns.bincount(minlength=history.item_count)
    repeat_counts, activity_sums = (
        replace(pairs, values=values).sum_columns()
        for values in ((history.reduce_by_pair(is_target) > 1).float(), pairs.row_counts.float().log()[pairs.rows])
    )
    return {
        "target_share": compute_shares(history, is_target),
        "share": compute_shares(history, torch.ones_like(is_target)),
        "repeat_rate": repeat_counts / (user_counts + _RATE_DAMPING),
        "user_activity": activity_sums / user_counts.clamp(min=1),
        "log_price": _average_log_prices(history, torch.ones_like(is_target)),
    }


def describe_trends(history: History, window_days: float) -> dict[str, Tensor]:
    """Return the (items,) features that describe the time before the cutoff: decayed shares, recency and price cuts."""
    events, ages = history.events, history.ages / window_days
    decays = {half_life: (ages / -half_life).exp2() for half_life in _HALF_LIVES}
    zeros, recencies = ages.new_zeros(history.item_count), 1 / (ages + _MIN_AGE)
    discounts = _average_log_prices(history, torch.ones_like(ages)) - _average_log_prices(history, recencies.square())
    return {
        **{
            f"target_share_{half_life:g}": compute_shares(history, decay * events.is_target)
            for half_life, decay in decays.items()
        },
        **{f"share_{half_life:g}": compute_shares(history, decays[half_life]) for half_life in _HALF_LIVES[1::2]},
        "first_recency": zeros.scatter_reduce(0, events.items, recencies, "amin", include_self=False),
        "last_recency": zeros.scatter_reduce(0, events.items, recencies, "amax"),
        "discount": discounts.round(decimals=2),  # without rounding errors, which the network's scaling would magnify
    }


def describe_pairs(history: History, window_days: float, gap_days: float, type_count: int) -> Tensor:
    """Return (entries of `history.pairs`, F) features: counts, recency and the usual time between repeats."""
    events, pairs, last_events, ages = history.events, history.pairs, history.last_events, history.ages / window_days
    last_ages = ages[last_events]
    repeat_gaps = (history.reduce_by_pair(ages, "amax") - last_ages) / (pairs.values - 1).clamp(min=1)
    features = [
        pairs.values,
        pairs.values / _count_visits(history)[pairs.rows],
        history.reduce_by_pair(events.is_target.float()),
        history.reduce_by_pair((-ages).exp2()),
        history.reduce_by_pair((-ages / 4).exp2()),
        history.reduce_by_pair(events.amounts.log1p(), "mean"),
        1 / (last_ages + _MIN_AGE),
        1 / (1 + history.positions[last_events]),
        1 / (1 + history.lags[last_events] / gap_days),
        repeat_gaps,
        repeat_gaps / (repeat_gaps + last_ages + _MIN_AGE),
    ]
    type_indices = range(min(type_count, _MAX_EVENT_TYPES))
    return torch.stack(
        features + [history.reduce_by_pair((events.types == index).float()) for index in type_indices], 1
    )


def describe_rows(history: History, window_days: float, gap_days: float) -> Tensor:
    """Return (rows, F) features: how much, how recently and how repetitively each row is active."""
    pair_counts, event_counts = history.pairs.row_counts.float(), history.pairs.sum_rows().clamp(min=1)
    features = [
        pair_counts,
        _count_visits(history),
        1 - pair_counts / event_counts,
        _sum_by_row(history, history.events.is_target.float()) / event_counts,
        _sum_by_row(history, history.compute_decay(window_days)),
        _sum_by_row(history, (history.later_counts < _SESSION_EVENTS) / (1 + history.lags / gap_days)),
        (history.idle_days / window_days).clamp(max=_MAX_IDLE_TIME),
    ]
    return torch.stack(features, 1)


def _average_log_prices(history: History, event_weights: Tensor) -> Tensor:
    """Return each item's weighted mean of log(1 + price), or 0 if it has no price."""
    prices = history.events.prices.nan_to_num(0).clamp(min=0)
    weights = event_weights * (prices > 0)
    return history.count_by_item(weights * prices.log1p()) / history.count_by_item(weights).clamp(min=1e-20)


def _count_visits(history: History) -> Tensor:
    """Return each row's number of distinct timestamps."""
    return _sum_by_row(history, 1 / history.group_sizes)


def _sum_by_row(history: History, event_values: Tensor) -> Tensor:
    return event_values.new_zeros(history.row_count).index_add_(0, history.events.rows, event_values)
