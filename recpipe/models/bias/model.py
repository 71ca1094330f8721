"""The rating baseline: the overall mean, plus an offset for the user and one for the item."""

from dataclasses import dataclass

import torch
from torch import Tensor

from recpipe.core.dataset import Dataset
from recpipe.core.graph import Graph
from recpipe.core.query import Query
from recpipe.core.scorer import EmbeddingScorer, Factors, ItemScorer, Scorer, concatenate_factors
from recpipe.models.bias.settings import BiasSettings
from recpipe.training.context import FitContext, FitResult

_ITERATION_COUNT = 10


@dataclass(frozen=True)
class BiasedFactorScorer(Scorer, kind="biased-factors"):
    """Biases plus an inner product. Each side has an extra last row, so that index -1 is an unknown id."""

    mean: float
    user_biases: Tensor  # (U + 1,)
    item_biases: Tensor  # (I + 1,)
    user_vectors: Tensor  # (U + 1, D); D may be 0
    item_vectors: Tensor  # (I + 1, D)

    def score_all_items(self, query: Query) -> Tensor:
        users = query.user_indices
        biases = self.item_biases[:-1, None] + (self.mean + self.user_biases[users])
        return biases.addmm_(self.item_vectors[:-1], self.user_vectors[users].T).T

    def score_pairs(self, query: Query, items: Tensor) -> Tensor:
        products = EmbeddingScorer(self.user_vectors, self.item_vectors).score_pairs(query, items)
        return self.mean + self.user_biases[query.user_indices] + self.item_biases[items] + products

    def get_factors(self, query: Query) -> Factors | None:
        users = query.user_indices
        user_offsets = (self.mean + self.user_biases[users, None], torch.ones_like(self.item_biases[:-1, None]))
        products = self.user_vectors[users], self.item_vectors[:-1]
        return concatenate_factors(user_offsets, ItemScorer(self.item_biases[:-1]).get_factors(query), products)

    def get_embeddings(self) -> tuple[Tensor, Tensor] | None:
        return (self.user_vectors[:-1], self.item_vectors[:-1]) if self.user_vectors.shape[1] else None

    @property
    def is_personalised(self) -> bool:
        return self.user_vectors.shape[1] > 0


def fit_model(settings: BiasSettings, dataset: Dataset, context: FitContext) -> FitResult:
    return FitResult(fit_biases(dataset.graph, settings.damping))


def fit_biases(graph: Graph, damping: float) -> BiasedFactorScorer:
    """Fit the biases by ridge regression, alternating between items and users."""
    rated = graph.rated
    weights = graph.weights[~graph.ratings.isnan()]
    mean = float(rated.values.double().dot(weights.double()) / weights.double().sum())
    sides, centred = (rated.users, rated.items), rated.values - mean
    counts = [nodes.bincount(weights, size + 1) + damping for nodes, size in zip(sides, graph.shape, strict=True)]
    biases = [torch.zeros_like(count) for count in counts]
    for side, other in ((1, 0), (0, 1)) * _ITERATION_COUNT:
        residuals = weights * (centred - biases[other].index_select(0, sides[other]))
        biases[side] = torch.zeros_like(counts[side]).index_add_(0, sides[side], residuals) / counts[side]
    users, items = biases
    return BiasedFactorScorer(mean, users, items, users.new_zeros(len(users), 0), items.new_zeros(len(items), 0))
