"""The co-cluster correction: a rating offset for each pair of a user segment and an item segment."""

from dataclasses import dataclass

import torch
from torch import Tensor

from recpipe.cluster.segments import Segments
from recpipe.core.dataset import Dataset
from recpipe.core.graph import Ratings
from recpipe.core.query import Query
from recpipe.core.scorer import Factors, Scorer, concatenate_factors
from recpipe.evaluation.ratings import predict_ratings

WEIGHTS = (0.0, 0.25, 0.5, 0.75, 1.0)
_SHRINKAGE = 20
_FOLD_COUNT = 5


@dataclass(frozen=True)
class ClusterCorrectedScorer(Scorer):
    ratings: Scorer
    segments: Segments
    offsets: Tensor  # (user segments, item segments), already weighted

    def score_all_items(self, query: Query) -> Tensor:
        user_offsets = self.offsets[self.segments.users[query.user_indices]]
        return self.ratings.score_items(query).add_(user_offsets.T[self.segments.items].T)

    def score_pairs(self, query: Query, items: Tensor) -> Tensor:
        users = query.user_indices
        offsets = self.offsets[self.segments.users[users], self.segments.items[items]]
        return self.ratings.score_pairs(query, items) + offsets * ((users >= 0) & (items >= 0))

    def get_factors(self, query: Query) -> Factors | None:
        users = query.user_indices
        membership = torch.eye(self.offsets.shape[1], device=users.device)[self.segments.items]
        return concatenate_factors(
            self.ratings.get_factors(query), (self.offsets[self.segments.users[users]], membership)
        )

    def get_embeddings(self) -> tuple[Tensor, Tensor] | None:
        return self.ratings.get_embeddings()

    @property
    def is_personalised(self) -> bool:
        return self.ratings.is_personalised


def fit_correction(scorer: Scorer, dataset: Dataset, segments: Segments, held_out: Ratings) -> tuple[Tensor, float]:
    """Return the weighted offsets and their weight, fitted on `held_out` ratings.

    The weight is selected by cross-validation over `_FOLD_COUNT` folds.
    """
    has_segments = (held_out.users < len(segments.users)) & (held_out.items < len(segments.items))
    users, items = held_out.users[has_segments], held_out.items[has_segments]
    residual = held_out.values[has_segments] - predict_ratings(scorer, dataset, users, items)
    user_segment_count, item_segment_count = segments.shape
    cell = segments.users[users] * item_segment_count + segments.items[items]
    fold = torch.randperm(len(cell), device=cell.device) % _FOLD_COUNT
    sums, counts = residual.new_zeros(2, _FOLD_COUNT, user_segment_count * item_segment_count)
    sums.view(-1).index_add_(0, fold * sums.shape[1] + cell, residual)
    counts.view(-1).index_add_(0, fold * sums.shape[1] + cell, torch.ones_like(residual))
    out_of_fold_offsets = ((sums.sum(0) - sums) / (counts.sum(0) - counts + _SHRINKAGE))[fold, cell]
    weight = min(WEIGHTS, key=lambda w: float((residual - w * out_of_fold_offsets).square().sum()))
    return (weight * sums.sum(0) / (counts.sum(0) + _SHRINKAGE)).view(segments.shape), weight
