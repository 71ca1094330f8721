"""Recommends the items whose attributes and text resemble those of a user's recent items, with or without events."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from recpipe.base.errors import UsageError
from recpipe.core.dataset import Dataset
from recpipe.core.query import Query
from recpipe.core.reasons import Explanations, Reason
from recpipe.kernels.sparse import SparseMatrix
from recpipe.models.content.neighbours import find_content_neighbours
from recpipe.models.content.settings import ContentSettings
from recpipe.models.content.tokens import build_item_tokens
from recpipe.models.sequence.history import History
from recpipe.models.sequence.scorer import ProfileScorer, build_tie_break, select_scorer
from recpipe.training.context import FitContext, FitResult

_POPULARITY_POWERS, _NEW_ITEM_WEIGHTS = (0.0, 0.2, 0.5), (1.0, 8.0)


@dataclass(frozen=True)
class ContentScorer(ProfileScorer, kind="content"):
    reason: ClassVar[Reason] = Reason.SIMILAR

    is_new: Tensor
    gap_days: float

    def build_profile(self, history: History) -> SparseMatrix:
        return history.build_recent_profile(self.gap_days)

    def explain_items(self, query: Query, items: Tensor) -> Explanations:
        return super().explain_items(query, items).mark_new_items(self.is_new[items])


def fit_model(settings: ContentSettings, dataset: Dataset, context: FitContext) -> FitResult:
    if not dataset.item_features:
        raise UsageError("The model content needs a catalogue with an attribute, such as a title. Set input.items.")
    history = History.from_dataset(dataset)
    item_counts, gap_days = history.item_counts, history.measure_gap_days()
    established, new, is_new, priors = find_content_neighbours(
        build_item_tokens(dataset).vectors, item_counts, settings.neighbours
    )
    cosines = SparseMatrix.from_coordinates(
        torch.cat([established.rows, new.rows]),
        torch.cat([established.columns, new.columns]),
        torch.cat([established.values, new.values]),
        established.shape,
    )
    popularity = priors.where(is_new, item_counts / item_counts[item_counts > 0].median().nan_to_num(1))

    def build_scorer(popularity_power: float, new_item_weight: float) -> ContentScorer:
        scales = popularity**popularity_power * torch.where(is_new, new_item_weight, 1.0)
        return ContentScorer(cosines.scale_entries(by_column=scales), build_tie_break(popularity), is_new, gap_days)

    candidates = [
        {"popularity_power": power, "new_item_weight": weight}
        for weight in (_NEW_ITEM_WEIGHTS if is_new.any() else _NEW_ITEM_WEIGHTS[:1])
        for power in _POPULARITY_POWERS
    ]
    return select_scorer(candidates, build_scorer, context)
