"""Fits the candidate generators and the item features on the events before one cutoff."""

import math
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from recpipe.kernels.sparse import SparseMatrix
from recpipe.kernels.spectrum import compute_spectrum
from recpipe.models.content.neighbours import find_content_neighbours
from recpipe.models.content.tokens import ItemTokens
from recpipe.models.rerank.features import FeatureModel
from recpipe.models.rerank.periods import PERIOD_STRIDES, count_by_period, find_period_starts
from recpipe.models.rerank.ridge import fit_ridge
from recpipe.models.rerank.settings import RerankSettings
from recpipe.models.rerank.statistics import describe_items, describe_trends
from recpipe.models.sequence.history import History
from recpipe.models.sequence.matrices import build_identity, pack_rows, stack_matrices
from recpipe.models.sequence.pair_counts import count_nearby_items
from recpipe.models.sequence.transitions import COUNT_DAMPING, count_transitions

_TRANSITION_DISTANCE, _COOCCURRENCE_DISTANCE = 20, 40
_HALF_LIFE_WINDOWS, _MIN_DECAY = 4, 0.1
_RECENT_WINDOWS = 0.5
_NON_TARGET_WEIGHT = 0.5
_SHARED_LIST_FACTOR = 10  # a shared list has this multiple of `candidates`, since a user's seen items are skipped
_MAX_TOKEN_GROUPS = 6
_EMBEDDING_WIDTH = 64


class Horizon(NamedTuple):
    """What the lists predict. The first fit derives it from the validation split, and the refit reuses it."""

    labels: str  # "window": the events after a global cutoff; "last": each user's next event
    window_days: float  # the unit of every age and half-life
    exclude_seen: bool


def fit_feature_model(history: History, tokens: ItemTokens, horizon: Horizon, settings: RerankSettings) -> FeatureModel:
    window_days, has_cutoff = horizon.window_days, horizon.labels == "window"
    decays = _MIN_DECAY + (1 - _MIN_DECAY) * history.compute_decay(
        _HALF_LIFE_WINDOWS * window_days if has_cutoff else None
    )
    event_weights = decays.where(history.events.is_target, _NON_TARGET_WEIGHT * decays)
    item_counts, trends = history.count_by_item(event_weights), describe_trends(history, window_days)
    item_features = trends | describe_items(history)
    content = find_content_neighbours(tokens.vectors, item_counts, settings.candidates)
    shared_scores = {
        "short_trend": item_features["target_share_0.0625"] + item_features["share_0.0625"],
        "window_trend": item_features["target_share_1"],
        "popularity": item_features["target_share"],
        "new_items": content.priors * content.is_new,
    }
    period_starts = history.events.timestamps[:0] if has_cutoff else find_period_starts(history)
    recent_weights = (
        history.compute_decay(_RECENT_WINDOWS * window_days) * history.events.is_target if has_cutoff else None
    )
    matrices = {
        **_count_item_pairs(history, event_weights, item_counts),
        **fit_ridge(history, event_weights, recent_weights, settings.ridge_items),
        **({"content": content.established, "new_content": content.new} if len(tokens.attributes) else {}),
        "identity": build_identity(history.item_count, item_counts.device),
        **{name: _pack_top_items(scores, settings.candidates) for name, scores in shared_scores.items()},
        **{
            name: count_by_period(history, period_starts[::step])
            for name, step in PERIOD_STRIDES.items()
            if not has_cutoff
        },
    }
    first_rows = accumulate((matrix.shape[0] for matrix in matrices.values()), initial=0)
    return FeatureModel(
        matrix=stack_matrices(list(matrices.values())),
        first_rows=dict(zip(matrices, first_rows, strict=False)),
        item_features=torch.stack([*item_features.values(), content.is_new.float(), content.priors], 1),
        trend_count=len(trends),
        averaged_features=torch.stack([item_features["share"].sqrt(), item_features["log_price"]], 1),
        popularity=item_features["share_1" if has_cutoff else "share"],
        is_new=content.is_new,
        new_item_offset=_compute_new_item_offset(history, content.is_new, window_days),
        embeddings=_embed_items(matrices["cooccurrences"]),
        token_vectors=tokens.vectors,
        token_groups=tokens.attributes.clamp(max=_MAX_TOKEN_GROUPS - 1),
        period_starts=period_starts,
        window_days=window_days,
        gap_days=history.measure_gap_days(),
        type_count=len(history.events.type_names),
        is_ordered=history.is_ordered,
        exclude_seen=horizon.exclude_seen,
        candidates=settings.candidates,
    )


def _count_item_pairs(history: History, event_weights: Tensor, item_counts: Tensor) -> dict[str, SparseMatrix]:
    """Return the transitions and the co-occurrences, each discounted by the popularity of both items."""
    weights = event_weights.sqrt() * history.event_weights  # a pair of events has the product of their weights
    transition_scales, cosine_scales = ((item_counts + COUNT_DAMPING) ** power for power in (-0.15, -0.5))
    transitions = count_transitions(history, weights, item_counts, _TRANSITION_DISTANCE, backward_weight=0.0)
    cooccurrences = count_nearby_items(history, weights, _COOCCURRENCE_DISTANCE, 0.5, 1.0, cosine_scales)
    return {
        "transitions": transitions.scale_entries(transition_scales, transition_scales),
        "cooccurrences": cooccurrences.scale_entries(cosine_scales),
    }


def _embed_items(cooccurrences: SparseMatrix) -> Tensor:
    """Return unit vectors that relate items through several hops, where they have no direct count."""
    if not len(cooccurrences.values):
        return cooccurrences.values.new_zeros(cooccurrences.width, 1)
    spectrum = compute_spectrum(cooccurrences, _EMBEDDING_WIDTH, damping=float(cooccurrences.sum_rows().mean()) / 4)
    return normalize(spectrum.users * spectrum.values.sqrt()).contiguous()


def _pack_top_items(scores: Tensor, candidates: int) -> SparseMatrix:
    top_scores, items = scores[None].topk(min(_SHARED_LIST_FACTOR * candidates, len(scores)))
    return pack_rows(items, top_scores, len(scores))


def _compute_new_item_offset(history: History, is_new: Tensor, window_days: float) -> float:
    """Return the log of the share of the new items that can be expected to get their first event in the next window.

    The catalogue has no dates, so at an earlier cutoff every item of a later window counts as new as well. Without
    this offset, the network would learn a rate per new item that is several times too low for the last cutoff.
    """
    has_old_events = history.count_by_item((history.ages > window_days).float()) > 0
    arrival_count = max(int(((history.item_counts > 0) & ~has_old_events).sum()), 1)
    return math.log(arrival_count / max(int(is_new.sum()), arrival_count))
