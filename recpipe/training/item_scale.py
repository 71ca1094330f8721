"""Rescales item vectors for ranking, which sets the balance between head and tail items.

The softmax trains directions only. The resulting norms are a noisy function of popularity, so their square root is
used, multiplied by an explicit power of popularity.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from recpipe.core.graph import Graph
from recpipe.core.scorer import EmbeddingScorer
from recpipe.evaluation.validation import Validation
from recpipe.kernels.normalisation import compute_safe_power
from recpipe.training.context import hill_climb
from recpipe.training.settings import TrainingSettings

_POWERS = (-0.3, -0.2, -0.1, -0.05, 0.0, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4)


class ItemScale(NamedTuple):
    length_power: float
    popularity_power: float

    @classmethod
    def from_settings(cls, settings: TrainingSettings, hyperparameters: Mapping[str, Any]) -> "ItemScale":
        """Return the scale in `hyperparameters`, or else the initial scale for `settings`."""
        popularity = hyperparameters.get("popularity_power", settings.popularity_power)
        return cls(0.5 if settings.loss == "softmax" else 1.0, 0.0 if popularity == "auto" else popularity)

    def scale_items(self, scorer: EmbeddingScorer, graph: Graph) -> EmbeddingScorer:
        factor = compute_safe_power(scorer.item_vectors.norm(dim=1), self.length_power - 1)
        factor *= graph.popularity.clamp(min=1) ** self.popularity_power
        return replace(scorer, item_vectors=scorer.item_vectors * factor[:, None])

    def tune_popularity_power(self, scorer: EmbeddingScorer, validation: Validation) -> tuple["ItemScale", float]:
        """Return the scale with the locally best popularity power on `validation`, and its NDCG."""

        @cache
        def compute_ndcg(value: float) -> float:
            return validation.compute_ndcg(
                self._replace(popularity_power=value).scale_items(scorer, validation.dataset.graph)
            )

        best = hill_climb(_POWERS, self.popularity_power, compute_ndcg)
        return self._replace(popularity_power=best), compute_ndcg(best)
