"""The positive events of a batch of rows, summarised per (row, item) pair, and the weightings of those pairs.

Events of one row with equal timestamps are simultaneous: unless the history is ordered, they share one position, and
their stored order has no effect.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from recpipe.core.dataset import Dataset
from recpipe.core.events import NO_TIMESTAMP, Events
from recpipe.core.query import Query
from recpipe.kernels.normalisation import compute_safe_power
from recpipe.kernels.sparse import SparseMatrix

DAY = 86_400 * 10**6  # in microseconds
_UNDATED_AGE_DAYS = 1e5
_LATEST_EVENTS, _RECENT_EVENTS, _LONG_TERM_EVENTS = 3, 30, 200
_GAP_POWER = -0.15
_HALF_LIFE_COUNT = 15


@dataclass(frozen=True)
class History:
    events: Events  # positive ones only
    item_count: int
    end_time: int | None  # ages are measured from it
    is_ordered: bool = False  # whether the stored order of simultaneous events is their real order

    @classmethod
    def from_events(cls, events: Events, item_count: int, end_time: int | None, is_ordered: bool = False) -> History:
        positive_events = events if events.is_positive.all() else events.filter_events(events.is_positive)
        return cls(positive_events, item_count, end_time, is_ordered or (events.is_sequence and end_time is None))

    @classmethod
    def from_dataset(cls, dataset: Dataset, is_ordered: bool = False) -> History:
        assert dataset.events is not None
        return cls.from_events(dataset.events, dataset.item_count, dataset.end_time, is_ordered)

    @classmethod
    def from_query(cls, query: Query, item_count: int, is_ordered: bool = False) -> History:
        """A visitor's items share a timestamp, but are given oldest first."""
        is_visitor = query.histories.context_items is not None
        return cls.from_events(query.events, item_count, query.timestamp, is_ordered or is_visitor)

    @property
    def row_count(self) -> int:
        return len(self.events.offsets) - 1

    @cached_property
    def ages(self) -> Tensor:
        """The days from each event to `end_time`."""
        timestamps = self.events.timestamps
        return (((self.end_time or 0) - timestamps) / DAY).clamp(min=0).where(self.is_dated, _UNDATED_AGE_DAYS)

    @cached_property
    def is_dated(self) -> Tensor:
        return self.events.timestamps != NO_TIMESTAMP

    @cached_property
    def idle_days(self) -> Tensor:
        """The age of each row's latest event."""
        idle_days = self.ages.new_full((self.row_count,), _UNDATED_AGE_DAYS)
        return idle_days.scatter_reduce_(0, self.events.rows, self.ages, "amin")

    @cached_property
    def lags(self) -> Tensor:
        """The days from each event to the latest one of its row. Unlike a difference of `ages`, it is exact near 0."""
        events = self.events
        latest_timestamps = events.timestamps[events.offsets[events.rows + 1] - 1]
        lags = (latest_timestamps - events.timestamps) / DAY
        return lags.where(self.is_dated | (latest_timestamps == NO_TIMESTAMP), _UNDATED_AGE_DAYS)

    @cached_property
    def later_counts(self) -> Tensor:
        """The number of strictly later events in each event's row."""
        groups, sizes = self._simultaneous_groups
        return self.events.later_counts[(sizes.cumsum(0) - 1)[groups]]

    @cached_property
    def positions(self) -> Tensor:
        """Each event's distance from the end of its row, in events. Simultaneous events have their mean distance."""
        return self.later_counts + (self.group_sizes - 1) / 2

    @cached_property
    def group_sizes(self) -> Tensor:
        """The number of events that are simultaneous with each event, including itself."""
        groups, sizes = self._simultaneous_groups
        return sizes[groups]

    @cached_property
    def pairs(self) -> SparseMatrix:
        """(rows, items): the number of events of each pair. A "pair value" is aligned with its entries."""
        keys, _, counts = self._unique_pairs
        shape = self.row_count, self.item_count
        return SparseMatrix.from_coordinates(keys // self.item_count, keys % self.item_count, counts.float(), shape)

    @cached_property
    def event_weights(self) -> Tensor:
        """1 / sqrt(events of the pair), so that one user's repeats cannot dominate an item's counts."""
        return self.pairs.values.rsqrt()[self._unique_pairs[1]]

    @cached_property
    def last_events(self) -> Tensor:
        """The index of each pair's latest event."""
        return self.reduce_by_pair(torch.arange(len(self.events), device=self.ages.device), "amax")

    @cached_property
    def item_counts(self) -> Tensor:
        return self.count_by_item(torch.ones_like(self.ages))

    def compute_decay(self, half_life_days: float | None) -> Tensor:
        """Return a weight in [0, 1] per event; all 1 without a half-life."""
        return torch.ones_like(self.ages) if half_life_days is None else (self.ages / -half_life_days).exp2()

    def reduce_by_pair(self, event_values: Tensor, reduction: str = "sum") -> Tensor:
        keys, pair_indices, _ = self._unique_pairs
        return event_values.new_zeros(len(keys)).scatter_reduce_(
            0, pair_indices, event_values, reduction, include_self=False
        )

    def count_by_item(self, event_values: Tensor) -> Tensor:
        """Return each item's sum of `event_values` times `event_weights`."""
        return self.ages.new_zeros(self.item_count).index_add_(0, self.events.items, event_values * self.event_weights)

    def build_matrix(self, pair_values: Tensor) -> SparseMatrix:
        """Return the (rows, items) matrix of the non-zero `pair_values`."""
        matrix = SparseMatrix(self.pairs.offsets, self.pairs.columns, pair_values, self.item_count)
        return matrix.filter_entries(pair_values != 0)

    def build_latest_profile(self) -> SparseMatrix:
        """Return weights that sum to 1 per row, nearly all on its latest event or basket."""
        return self._build_profile((1 + self.positions) ** -3, _LATEST_EVENTS)

    def build_previous_profile(self) -> SparseMatrix:
        """Return equal weights that sum to 1 per row, on the two events before its latest."""
        return self._build_profile((self.later_counts > 0).float(), _LATEST_EVENTS)

    def build_recent_profile(self, gap_days: float) -> SparseMatrix:
        """Return weights that sum to 1 per row, and fall with position and with the time in units of `gap_days`."""
        return self._build_profile((1 + self.lags / gap_days) ** _GAP_POWER / (1 + self.positions), _RECENT_EVENTS)

    def build_long_term_profile(self) -> SparseMatrix:
        """Return weights that sum to 1 per row, and fall slowly with position."""
        return self._build_profile((1 + self.positions / 10).rsqrt(), _LONG_TERM_EVENTS)

    def measure_gap_days(self) -> float:
        """Return the median of the non-zero times between a row's consecutive events; 1 if there is none."""
        gaps = self.events.timestamps.diff()
        gaps = gaps[(self.events.rows.diff() == 0) & self.is_dated[:-1] & (gaps > 0)]
        return float(gaps.median()) / DAY if len(gaps) else 1.0

    def list_half_lives(self) -> list[float | None]:
        """Return no decay, and then half-lives in days that halve from the time span of the events."""
        span_days = float(self.ages[self.is_dated].max()) if self.is_dated.any() else 0.0
        return [None, *(span_days / 2**step for step in range(_HALF_LIFE_COUNT) if span_days)]

    def _build_profile(self, event_values: Tensor, max_events: int) -> SparseMatrix:
        weights = event_values * self.event_weights * (self.later_counts < max_events)
        profile = self.build_matrix(self.reduce_by_pair(weights))
        return profile.scale_entries(compute_safe_power(profile.sum_rows(), -1))

    @cached_property
    def _unique_pairs(self) -> tuple[Tensor, Tensor, Tensor]:
        keys = self.events.rows * self.item_count + self.events.items
        distinct_keys, pair_indices, counts = keys.unique(return_inverse=True, return_counts=True)
        return distinct_keys, pair_indices, counts

    @cached_property
    def _simultaneous_groups(self) -> tuple[Tensor, Tensor]:
        """Each event's group of simultaneous events, and each group's size."""
        starts_group = torch.ones_like(self.events.is_positive)
        if not self.is_ordered:
            starts_group[1:] = (self.events.rows.diff() != 0) | (self.events.timestamps.diff() != 0)
        groups = starts_group.cumsum(0) - 1
        return groups, groups.bincount()
