"""The user-item graph. Nodes are dense indices; where both sides share an array, users come first."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from recpipe.kernels.sparse import SparseMatrix

_MIN_DECAY = 1e-6  # prevents underflow, so that items with only old positives are still ordered by their count


@dataclass(frozen=True)
class Ratings:
    users: Tensor
    items: Tensor
    values: Tensor

    def __len__(self) -> int:
        return len(self.values)


@dataclass(frozen=True)
class Graph:
    """One edge per pair, sorted by user and item. Ranking models learn from the positive edges."""

    user_count: int
    item_count: int
    users: Tensor
    items: Tensor
    weights: Tensor  # 1 for a typical edge
    ratings: Tensor  # NaN where there is none
    is_positive: Tensor
    ages: Tensor | None = None  # days from each edge's last event to the graph's newest, if the log has timestamps
    # Both are None, which means all True, if every event type is a target type.
    is_target: Tensor | None = None  # whether the pair has a target event
    is_seen: Tensor | None = None  # whether it has a target event or a negative one

    @property
    def shape(self) -> tuple[int, int]:
        return self.user_count, self.item_count

    @property
    def device(self) -> torch.device:
        return self.users.device

    @cached_property
    def edge_matrix(self) -> SparseMatrix:
        return SparseMatrix.from_coordinates(self.users, self.items, None, self.shape)

    @cached_property
    def seen_matrix(self) -> SparseMatrix:
        """The pairs that `export.exclude_seen` excludes."""
        return self.edge_matrix if self.is_seen is None else self.edge_matrix.filter_entries(self.is_seen)

    @cached_property
    def target_matrix(self) -> SparseMatrix:
        """The positive edges that have a target event. Those of a held-out graph are the truth."""
        if self.is_target is None:
            return self.positive_matrix
        return self.positive_matrix.filter_entries(self.is_target[self.is_positive])

    @cached_property
    def is_active(self) -> Tensor:
        """False for the edges that `subsample_outlier_users` deactivated, which are only seen."""
        return (self.weights > 0) | self.is_positive | ~self.ratings.isnan()

    @cached_property
    def active_edges(self) -> SparseMatrix:
        return self.edge_matrix if self.is_active.all() else self.edge_matrix.filter_entries(self.is_active)

    @cached_property
    def positive_matrix(self) -> SparseMatrix:
        """The weights of the positive edges: the input of ranking models."""
        edges = replace(self.edge_matrix, values=self.weights)
        return edges if self.is_positive.all() else edges.filter_entries(self.is_positive)

    @cached_property
    def rated(self) -> Ratings:
        """The edges that have a rating: the input of rating models."""
        is_rated = ~self.ratings.isnan()
        return Ratings(self.users[is_rated], self.items[is_rated], self.ratings[is_rated])

    @cached_property
    def popularity(self) -> Tensor:
        """The number of positive edges of each item."""
        return self.compute_popularity(None)

    @cached_property
    def recent_popularity(self) -> Tensor:
        """`popularity` with time decay. The half-life is the span of the newest tenth of the positive edges."""
        if self.ages is None:
            return self.popularity
        ages = self.ages[self.is_positive]
        return self.compute_popularity(ages.kthvalue(len(ages) // 10 + 1).values.clamp(min=1))

    def compute_decay(self, half_life_days: Tensor | float | None) -> Tensor:
        """Return a weight in (0, 1] per entry of `positive_matrix`; all 1 without a half-life or without ages."""
        if half_life_days is None or self.ages is None:
            return torch.ones_like(self.positive_matrix.values)
        return torch.exp2(-self.ages[self.is_positive] / half_life_days).clamp(min=_MIN_DECAY)

    def compute_popularity(self, half_life_days: Tensor | float | None) -> Tensor:
        """Return the number of positive edges of each item, decayed by age. Edge weights are ignored."""
        return replace(self.positive_matrix, values=self.compute_decay(half_life_days)).sum_columns()
