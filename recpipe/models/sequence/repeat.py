"""Recommends a user's own items, by their number of events with time decay. Views and carts count too."""

from dataclasses import dataclass
from typing import ClassVar

from recpipe.core.dataset import Dataset
from recpipe.core.reasons import Reason
from recpipe.kernels.sparse import SparseMatrix
from recpipe.models.sequence.history import History
from recpipe.models.sequence.matrices import build_identity
from recpipe.models.sequence.scorer import ProfileScorer, build_tie_break, select_scorer
from recpipe.models.sequence.settings import RepeatSettings
from recpipe.models.sequence.trending import list_half_life_candidates
from recpipe.training.context import FitContext, FitResult

_MIN_DECAY = 1e-3  # an old item of the user still outranks every other item
_POPULARITY_WEIGHT = 0.1  # orders the user's items of equal counts


@dataclass(frozen=True)
class RepeatScorer(ProfileScorer, kind="repeat"):
    reason: ClassVar[Reason] = Reason.OWN_ITEM

    half_life_days: float | None

    def build_profile(self, history: History) -> SparseMatrix:
        return history.build_matrix(history.reduce_by_pair(_MIN_DECAY + history.compute_decay(self.half_life_days)))


def fit_model(settings: RepeatSettings, dataset: Dataset, context: FitContext) -> FitResult:
    history = History.from_dataset(dataset)
    identity = build_identity(dataset.item_count, dataset.graph.device)

    def build_scorer(half_life_days: float | None) -> RepeatScorer:
        popularity = history.count_by_item(_MIN_DECAY + history.compute_decay(half_life_days))
        matrix = identity.scale_entries(1 + _POPULARITY_WEIGHT * popularity / popularity.max().clamp(min=_MIN_DECAY))
        return RepeatScorer(matrix, build_tie_break(popularity), half_life_days)

    return select_scorer(list_half_life_candidates(settings, history), build_scorer, context)
