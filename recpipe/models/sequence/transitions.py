"""Recommends the items that tend to follow a user's latest items.

After PCTM (Petrov et al., RecSys 2026): a weighted sum of log transition counts. Unlike PCTM, each item keeps only its
strongest successors, popularity scales the sum rather than shifting it, and elapsed time also discounts an event.
"""

from dataclasses import dataclass, replace
from functools import cache
from typing import ClassVar

from torch import Tensor

from recpipe.core.dataset import Dataset
from recpipe.core.reasons import Reason
from recpipe.kernels.sparse import SparseMatrix
from recpipe.models.sequence.history import History
from recpipe.models.sequence.pair_counts import count_nearby_items
from recpipe.models.sequence.scorer import ProfileScorer, build_tie_break, select_scorer
from recpipe.models.sequence.settings import TransitionsSettings
from recpipe.training.context import FitContext, FitResult

COUNT_DAMPING = 5  # added to an item's count before it is raised to a negative power
_SELECTION_POWER = -0.3  # a row keeps the successors with the largest count × popularity ** this
_BACKWARD_WEIGHTS, _POPULARITY_POWERS = (0.0, 0.5), (-0.15, 0.0, -0.3, 0.2)


@dataclass(frozen=True)
class TransitionScorer(ProfileScorer, kind="transitions"):
    reason: ClassVar[Reason] = Reason.FOLLOWS

    gap_days: float

    def build_profile(self, history: History) -> SparseMatrix:
        return history.build_recent_profile(self.gap_days)


def fit_model(settings: TransitionsSettings, dataset: Dataset, context: FitContext) -> FitResult:
    history = History.from_dataset(dataset)
    item_counts, gap_days = history.item_counts, history.measure_gap_days()

    @cache
    def get_transitions(backward_weight: float) -> SparseMatrix:
        return count_transitions(history, history.event_weights, item_counts, settings.max_distance, backward_weight)

    def build_scorer(backward_weight: float, popularity_power: float) -> TransitionScorer:
        scales = (item_counts + COUNT_DAMPING) ** popularity_power
        matrix = get_transitions(backward_weight).scale_entries(by_column=scales)
        return TransitionScorer(matrix, build_tie_break(item_counts), gap_days)

    candidates = [
        {"backward_weight": weight, "popularity_power": power}
        for weight in (_BACKWARD_WEIGHTS if settings.backward_weight == "auto" else [settings.backward_weight])
        for power in (_POPULARITY_POWERS if settings.popularity_power == "auto" else [settings.popularity_power])
    ]
    return select_scorer(candidates, build_scorer, context)


def count_transitions(
    history: History, event_weights: Tensor, item_counts: Tensor, max_distance: int, backward_weight: float
) -> SparseMatrix:
    """Return (items, items): log(1 + how often a column follows a row), with an event weighted by 1 / distance."""
    scales = (item_counts + COUNT_DAMPING) ** _SELECTION_POWER
    counts = count_nearby_items(history, event_weights, max_distance, 1.0, backward_weight, scales)
    return replace(counts, values=(counts.values / scales[counts.columns]).log1p())
