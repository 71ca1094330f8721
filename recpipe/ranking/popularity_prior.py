"""A popularity prior for ranking by predicted rating.

A rating model predicts the rating conditional on the user choosing the item, so its top scores go to rare items with a
few maximal ratings. Adding log popularity accounts for the probability that the item is chosen.
"""

from dataclasses import dataclass

from torch import Tensor

from recpipe.core.dataset import Dataset
from recpipe.core.query import Query
from recpipe.core.scorer import Factors, ItemScorer, Scorer, concatenate_factors

WEIGHTS = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0)  # standard deviations of rating, per unit of log popularity


@dataclass(frozen=True)
class PopularityPriorScorer(Scorer):
    ratings: Scorer
    bonus: Tensor  # (I,), at most 0

    @classmethod
    def from_dataset(cls, ratings: Scorer, dataset: Dataset, weight: float) -> "PopularityPriorScorer":
        deviation = float(dataset.graph.rated.values.std(correction=0)) or 1.0
        return cls(ratings, weight * deviation * (dataset.popularity.clamp(min=1) / dataset.popularity.max()).log())

    def score_all_items(self, query: Query) -> Tensor:
        return self.ratings.score_items(query).add_(self.bonus)

    def get_factors(self, query: Query) -> Factors | None:
        return concatenate_factors(self.ratings.get_factors(query), ItemScorer(self.bonus).get_factors(query))
