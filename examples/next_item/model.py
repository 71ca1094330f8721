"""Recommends the items of the categories that tend to follow the categories of a user's latest events."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recpipe.base.errors import UsageError
from recpipe.core.dataset import Dataset
from recpipe.core.query import Query
from recpipe.core.scorer import HistoryScorer
from recpipe.training.context import FitContext, FitResult

from .settings import NextItemSettings


@dataclass(frozen=True)
class NextItemScorer(HistoryScorer, kind="next-item"):
    categories: Tensor  # (items,), 0 for an item without one
    transitions: Tensor  # (categories, categories): the probability that a column follows a row
    decay: float

    def score_all_items(self, query: Query) -> Tensor:
        events = query.events.filter_events(query.events.is_positive)
        weights = self.decay**events.later_counts
        profiles = self.transitions.new_zeros(len(query), len(self.transitions))
        profiles.index_put_((events.rows, self.categories[events.items]), weights, accumulate=True)
        return (profiles @ self.transitions)[:, self.categories]


def fit_model(settings: NextItemSettings, dataset: Dataset, context: FitContext) -> FitResult:
    if "category" not in dataset.item_features:
        raise UsageError("next-item needs a catalogue with a category column. Set input.items.")
    assert dataset.events is not None
    events = dataset.events.filter_events(dataset.events.is_positive)
    category = dataset.item_features["category"]
    categories, category_count = category.codes + 1, len(category.values) + 1
    sources = (events.later_counts > 0).nonzero().squeeze(1)
    pairs = categories[events.items[sources]], categories[events.items[sources + 1]]
    counts = torch.zeros(category_count, category_count, device=categories.device)
    counts.index_put_(pairs, counts.new_ones(()), accumulate=True)
    return FitResult(NextItemScorer(categories, normalize(counts, p=1), settings.decay))
