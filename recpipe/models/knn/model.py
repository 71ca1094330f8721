"""User-based and item-based collaborative filtering. They differ only in which side has the neighbours."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from recpipe.core.dataset import Dataset
from recpipe.core.graph import Graph
from recpipe.core.query import Query
from recpipe.core.scorer import ItemNeighbourScorer, Scorer, TwoHopScorer
from recpipe.kernels.neighbours import compute_weighted_means, compute_weighted_means_at, find_nearest_rows
from recpipe.kernels.sparse import SparseMatrix
from recpipe.models.knn.settings import MAX_SIMILARITY_COUNT, KNNSettings
from recpipe.training.context import FitContext, FitResult

_TIE_BREAK = 1e-6


@dataclass(frozen=True)
class NeighbourRatingScorer(Scorer, kind="neighbour-ratings"):
    """The user's (or item's) mean rating, plus the weighted mean of its neighbours' mean-centred ratings."""

    by_user: bool
    neighbours: int
    similar: SparseMatrix  # (U, U) or (I, I), nearest first
    deviations: SparseMatrix  # (U, I)
    user_means: Tensor  # (U + 1,); the last, for an unknown id, is the overall mean
    item_means: Tensor  # (I + 1,)

    def score_all_items(self, query: Query) -> Tensor:
        users = query.user_indices
        if self.by_user:
            shifts = compute_weighted_means(self.similar.select_rows(users), self.deviations, self.neighbours)
            return shifts.add_(self.user_means[users, None])
        shifts = compute_weighted_means(self.similar, self.deviations.select_rows(users).T, self.neighbours)
        return shifts.add_(self.item_means[:-1, None]).T

    def score_pairs(self, query: Query, items: Tensor) -> Tensor:
        users = query.user_indices
        scores = torch.where(users >= 0, self.user_means[users], self.item_means[items])
        is_known = (users >= 0) & (items >= 0)
        rows, columns = (side[is_known] for side in ((users, items) if self.by_user else (items, users)))
        means, deviations = (self.user_means, self.deviations) if self.by_user else (self.item_means, self.deviations.T)
        scores[is_known] = means[rows] + compute_weighted_means_at(
            self.similar, deviations, rows, columns, self.neighbours
        )
        return scores


def fit_neighbours(settings: KNNSettings, dataset: Dataset, context: FitContext, by_user: bool) -> FitResult:
    fit_scorer = _fit_rating_scorer if context.task == "rating" else _fit_ranking_scorer
    return FitResult(fit_scorer(settings, dataset.graph, by_user))


def _fit_ranking_scorer(settings: KNNSettings, graph: Graph, by_user: bool) -> Scorer:
    positives, tie_break = graph.positive_matrix, graph.popularity * (_TIE_BREAK / graph.user_count)
    if by_user:
        return TwoHopScorer(find_nearest_rows(positives, settings.neighbours), positives, tie_break)
    return ItemNeighbourScorer(find_nearest_rows(positives.T, settings.neighbours), tie_break)


def _fit_rating_scorer(settings: KNNSettings, graph: Graph, by_user: bool) -> Scorer:
    rated = graph.rated
    ratings = SparseMatrix.from_coordinates(rated.users, rated.items, rated.values, graph.shape)
    user_means, item_means = _compute_row_means(ratings), _compute_row_means(ratings.T)
    row_means = user_means[ratings.rows] if by_user else item_means[ratings.columns]
    deviations = replace(ratings, values=ratings.values - row_means)
    weights = graph.weights[~graph.ratings.isnan()]
    weighted = replace(deviations, values=deviations.values * weights.sqrt())  # low-weight edges count less
    profiles = weighted if by_user else weighted.T
    candidate_count = max(settings.neighbours, min(settings.candidates, MAX_SIMILARITY_COUNT // profiles.shape[0]))
    similar = find_nearest_rows(profiles, candidate_count)
    return NeighbourRatingScorer(by_user, settings.neighbours, similar, deviations, user_means, item_means)


def _compute_row_means(ratings: SparseMatrix) -> Tensor:
    """Return each row's mean, then the global mean. Double precision makes equal ratings deviate by exactly 0."""
    double_ratings = replace(ratings, values=ratings.values.double())
    overall = double_ratings.values.mean()
    return torch.cat(
        [(double_ratings.sum_rows() / double_ratings.row_counts).nan_to_num(float(overall)), overall[None]]
    ).float()
