"""Popularity of target events with time decay, at the half-life that is best on validation."""

from torch import Tensor

from recpipe.core.dataset import Dataset
from recpipe.core.scorer import ItemScorer
from recpipe.models.sequence.history import History
from recpipe.models.sequence.scorer import build_tie_break, select_scorer
from recpipe.models.sequence.settings import TrendingSettings
from recpipe.training.context import FitContext, FitResult, Hyperparameters


def fit_model(settings: TrendingSettings, dataset: Dataset, context: FitContext) -> FitResult:
    history = History.from_dataset(dataset)
    is_target, tie_break = history.events.is_target, build_tie_break(history.item_counts)

    def build_scorer(half_life_days: float | None) -> ItemScorer:
        return ItemScorer(compute_shares(history, history.compute_decay(half_life_days) * is_target) + tie_break)

    return select_scorer(list_half_life_candidates(settings, history), build_scorer, context)


def compute_shares(history: History, event_weights: Tensor) -> Tensor:
    """Return each item's share of `event_weights`."""
    counts = history.count_by_item(event_weights)
    return counts / counts.sum().clamp(min=1e-20)


def list_half_life_candidates(settings: TrendingSettings, history: History) -> list[Hyperparameters]:
    half_lives = history.list_half_lives() if settings.half_life_days == "auto" else [settings.half_life_days]
    return [{"half_life_days": days} for days in half_lives]
