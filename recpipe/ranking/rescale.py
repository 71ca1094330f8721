"""Rescales any model's scores by a power of item popularity, without training."""

from dataclasses import dataclass

import torch
from torch import Tensor

from recpipe.core.dataset import Dataset
from recpipe.core.query import Query
from recpipe.core.scorer import EmbeddingScorer, Scorer
from recpipe.ranking.rerank import Reranker


def rescale_by_popularity(scorer: Scorer, dataset: Dataset, power: float) -> Scorer:
    """Multiply each score by the item's popularity to this power; a negative power favours the tail.

    An `EmbeddingScorer` stays an inner product, with scaled item vectors. Any other scorer's negative scores are
    divided instead, so that they move the same way as its positive ones.
    """
    if not power:
        return scorer
    factor = dataset.popularity.clamp(min=1) ** power
    if isinstance(scorer, EmbeddingScorer):
        return EmbeddingScorer(scorer.user_vectors, scorer.item_vectors * factor[:, None])
    if isinstance(scorer, Reranker):
        return Reranker(
            rescale_by_popularity(scorer.source, dataset, power), scorer.candidates, RescaledScorer(scorer, factor)
        )
    return RescaledScorer(scorer, factor)


@dataclass(frozen=True)
class RescaledScorer(Scorer):
    scorer: Scorer
    factor: Tensor  # (I,)

    def score_all_items(self, query: Query) -> Tensor:
        return _divide_negatives(self.scorer.score_items(query).mul_(self.factor), self.factor)

    def score_pairs(self, query: Query, items: Tensor) -> Tensor:
        return _divide_negatives(self.scorer.score_pairs(query, items) * self.factor[items], self.factor[items])


def _divide_negatives(multiplied: Tensor, factor: Tensor) -> Tensor:
    return torch.where(multiplied < 0, multiplied / factor.square(), multiplied)
