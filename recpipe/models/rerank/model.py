"""Two-stage ranking: cheap generators propose each user's candidates, and a small network orders them.

The network is trained on earlier windows of the log. For each, the generators are fitted on the events before it, so
no feature depends on its label. The generators that serve are then fitted on every event.
"""

from collections.abc import Iterable
from dataclasses import fields
from itertools import chain
from typing import Any

import torch

from recpipe.core.dataset import Dataset
from recpipe.core.events import NO_TIMESTAMP
from recpipe.evaluation.validation import Validation
from recpipe.models.content.tokens import build_item_tokens
from recpipe.models.rerank.features import BLOCK_ROWS
from recpipe.models.rerank.generators import Horizon, fit_feature_model
from recpipe.models.rerank.network import initialise_network, train_network
from recpipe.models.rerank.scorer import RerankScorer
from recpipe.models.rerank.settings import RerankSettings
from recpipe.models.rerank.training_lists import TrainingLists, sample_training_lists
from recpipe.models.rerank.windows import Window, find_extended_cutoff, hold_out_last_events, iter_time_windows
from recpipe.models.sequence.history import DAY, History
from recpipe.training.context import FitContext, FitResult, TrainingStep

_PRIOR_WEIGHT = 0.1


def fit_model(settings: RerankSettings, dataset: Dataset, context: FitContext) -> FitResult:
    validation, tokens = context.validation, build_item_tokens(dataset)
    horizon = (
        choose_horizon(settings, dataset, validation) if validation else Horizon(**context.selected_hyperparameters)
    )
    # Leave-last-out holds out the last row in input order, so that order counts among simultaneous events too.
    is_ordered = horizon.labels == "last" and dataset.events is not None and dataset.events.is_sequence

    def sample_window(window: Window) -> list[TrainingLists]:
        """Only the lists outlive this call, so one window's histories and generators are in memory at a time."""
        history = History.from_events(window.events, dataset.item_count, window.end_time, is_ordered)
        return sample_training_lists(fit_feature_model(history, tokens, horizon, settings), window)

    blocks = list(chain.from_iterable(map(sample_window, list_windows(settings, dataset, horizon))))
    model = fit_feature_model(History.from_dataset(dataset, is_ordered), tokens, horizon, settings)
    # Training starts from the sum of the generators' relative scores, which also serves a log that has no labels.
    users = torch.arange(min(len(dataset.users), BLOCK_ROWS), device=dataset.graph.device)
    sample = model.generate_candidates(dataset.build_query(users))
    prior_weights = _PRIOR_WEIGHT * (torch.arange(sample.features.shape[1], device=users.device) < model.score_count)
    is_trend = torch.tensor(sample.is_trend, device=users.device) & (horizon.labels == "window")
    network, losses = (
        train_network(blocks, prior_weights, is_trend, settings.epochs)
        if blocks
        else (initialise_network(sample.features, prior_weights, is_trend), [])
    )
    steps = [TrainingStep("rerank", epoch, loss, None) for epoch, loss in enumerate(losses, 1)]
    return FitResult(RerankScorer(**_get_fields(model), **_get_fields(network)), horizon._asdict(), steps)


def choose_horizon(settings: RerankSettings, dataset: Dataset, validation: Validation) -> Horizon:
    """Predict each user's next event under leave-last-out or without times, and otherwise a window of time.

    The window is that of validation or, if that has too few users to train on, a longer one. Next events do not
    follow the end of the log, so their time scale is its whole span.
    """
    events, end_time, exclude_seen = dataset.events, dataset.end_time, validation.holdout.seen is not None
    assert events is not None
    timestamps = events.timestamps[events.timestamps != NO_TIMESTAMP]
    if end_time is None or 2 * len(timestamps) <= len(events) or timestamps.min() == end_time:
        return Horizon("last", 1.0, exclude_seen)
    has_cutoff, start = validation.split_method != "leave-last-out", timestamps.min()
    if has_cutoff:  # from the last event before the window, so that the window of one date is a day long
        start = timestamps.where(timestamps < find_extended_cutoff(events), start).max()
    window_days = max(validation.window_days or 0.0, (end_time - int(start)) / DAY)
    return Horizon(
        "window" if has_cutoff else "last",
        window_days if settings.window_days == "auto" else settings.window_days,
        exclude_seen,
    )


def list_windows(settings: RerankSettings, dataset: Dataset, horizon: Horizon) -> Iterable[Window]:
    events, end_time = dataset.events, dataset.end_time
    assert events is not None
    if horizon.labels == "window" and end_time is not None:
        window_count = settings.get_window_count(len(events))
        return iter_time_windows(events, end_time, horizon.window_days, window_count, settings.training_lists)
    return [hold_out_last_events(events, end_time, settings.training_lists)]


def _get_fields(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}
