"""Popularity around the time of a user's latest event, for logs that are split per user rather than at a cutoff."""

import torch
from torch import Tensor

from recpipe.core.events import NO_TIMESTAMP
from recpipe.kernels.normalisation import compute_safe_power
from recpipe.kernels.sparse import SparseMatrix
from recpipe.models.sequence.history import History
from recpipe.models.sequence.matrices import pack_rows, truncate_rows

_SHORT_PERIOD_COUNT = 1024
PERIOD_STRIDES = {"short_periods": 1, "long_periods": 16}  # in short periods
_MAX_ITEMS_PER_PERIOD = 1000
_PERIODS_BEFORE, _PERIODS_AFTER = 1, 4


def find_period_starts(history: History) -> Tensor:
    """Return the first timestamps of consecutive periods with equal numbers of events."""
    timestamps = history.events.timestamps.sort().values
    count = min(_SHORT_PERIOD_COUNT, len(timestamps))
    return timestamps[torch.arange(count, device=timestamps.device) * len(timestamps) // max(count, 1)]


def count_by_period(history: History, starts: Tensor) -> SparseMatrix:
    """Return (periods, items): the event counts of each period's most popular items."""
    item_count = history.item_count
    keys = _find_periods(starts, history.events.timestamps) * item_count + history.events.items
    keys, counts = keys.unique(return_counts=True)
    order = history.item_counts[keys % item_count].argsort(descending=True, stable=True)
    order = order[counts[order].argsort(descending=True, stable=True)]
    keys, shape = keys[order], (len(starts), item_count)
    matrix = SparseMatrix.from_coordinates(keys // item_count, keys % item_count, counts[order].float(), shape)
    return truncate_rows(matrix, _MAX_ITEMS_PER_PERIOD)


def build_period_profile(history: History, starts: Tensor) -> SparseMatrix:
    """Return (rows, periods) weights that sum to 1 per row, around the period of its latest event."""
    events = history.events
    latest_timestamps = events.timestamps.new_full((history.row_count,), NO_TIMESTAMP)
    latest_timestamps.scatter_reduce_(0, events.rows, events.timestamps, "amax")
    steps = torch.arange(-_PERIODS_BEFORE, _PERIODS_AFTER + 1, device=starts.device)
    periods = _find_periods(starts, latest_timestamps)[:, None] + steps
    profile = pack_rows(periods, ((periods >= 0) & (periods < len(starts))) / (2 + steps.abs()), len(starts))
    return profile.scale_entries(compute_safe_power(profile.sum_rows(), -1))


def _find_periods(starts: Tensor, timestamps: Tensor) -> Tensor:
    return (torch.searchsorted(starts.contiguous(), timestamps, right=True) - 1).clamp(min=0)
