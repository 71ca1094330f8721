"""Fits a linear correction to a model's scores, on the held-out positives among its candidates."""

from typing import NamedTuple

import torch
from torch import Tensor

from recpipe.core.scorer import Scorer
from recpipe.evaluation.holdout import sample_rows
from recpipe.evaluation.lists import compute_accuracy, find_hits
from recpipe.evaluation.validation import Validation
from recpipe.ranking.lists import has_positives, recommend_items
from recpipe.ranking.top_k import NO_ITEM
from recpipe.training.softmax_regression import fit_softmax_regression

_MAX_RANKED_USERS, _MAX_TRAINING_USERS = 20_000, 3000
_LIST_LENGTH = 100
_PENALTIES = (1000.0, 100.0, 10.0)
_FOLD_COUNT, _MIN_USER_COUNT = 3, 30


class Candidates(NamedTuple):
    """The candidate lists that contain a held-out positive; other lists carry no ranking signal."""

    users: Tensor  # (N,)
    items: Tensor  # (N, C)
    scores: Tensor  # (N, C)
    hits: Tensor  # (N, C)
    relevant_counts: Tensor  # (N,)

    @classmethod
    def from_scorer(cls, scorer: Scorer, validation: Validation) -> "Candidates":
        dataset, holdout = validation.dataset, validation.holdout
        users = holdout.get_test_users()
        users = sample_rows(users[has_positives(dataset.graph, users)], _MAX_RANKED_USERS)
        items, scores = recommend_items(scorer, dataset, users, _LIST_LENGTH, holdout.seen)
        hits = find_hits(items, users, holdout.truth)
        rows = sample_rows(hits.any(1).nonzero().squeeze(1), _MAX_TRAINING_USERS)
        return cls(users[rows], items[rows], scores[rows], hits[rows], holdout.truth.row_counts[users[rows]])

    @property
    def is_item(self) -> Tensor:
        return self.items != NO_ITEM

    def get_pairs(self) -> tuple[Tensor, Tensor]:
        return self.users[self.is_item.nonzero()[:, 0]], self.items[self.is_item]


class Head(NamedTuple):
    alpha: float  # weight of the backbone's score
    weights: Tensor
    penalty: float | None  # None if no correction improved NDCG


def fit_head(candidates: Candidates, features: Tensor) -> Head:
    """Fit the head on `features`, which has one row per pair of `candidates.get_pairs()`.

    The penalty is selected by cross-validation over users, with the unchanged order as the baseline.
    """
    identity_head = Head(1.0, features.new_zeros(features.shape[1]), None)
    if len(candidates.users) < _MIN_USER_COUNT:
        return identity_head
    is_item = candidates.is_item
    inputs = features.new_zeros(*is_item.shape, 1 + features.shape[1])
    inputs[is_item] = torch.cat([candidates.scores[is_item][:, None], features], 1)
    rounding_error = 1e-5 * inputs.abs().amax((0, 1))
    inputs -= inputs.sum(1, keepdim=True) / is_item.sum(1)[:, None, None]  # only differences within a list matter
    feature_std = inputs[is_item].std(0)
    feature_std = feature_std.where(feature_std > rounding_error, torch.inf)
    inputs /= feature_std
    targets = candidates.hits / candidates.relevant_counts[:, None].sqrt()
    fold = torch.arange(len(inputs), device=inputs.device) % _FOLD_COUNT

    def compute_ndcg(scores: Tensor) -> float:
        order = scores.where(is_item, -torch.inf).argsort(dim=1, descending=True, stable=True)
        return float(
            compute_accuracy(candidates.hits.gather(1, order), candidates.relevant_counts, _LIST_LENGTH)["ndcg"].mean()
        )

    def cross_validate_penalty(penalty: float) -> float:
        scores = torch.empty_like(targets)
        for is_held_out in (fold == part for part in range(_FOLD_COUNT)):
            scores[is_held_out] = inputs[is_held_out] @ _fit_weights(
                inputs[~is_held_out], targets[~is_held_out], is_item[~is_held_out], penalty
            )
        return compute_ndcg(scores)

    ndcg_by_penalty = {None: compute_ndcg(candidates.scores)} | {
        penalty: cross_validate_penalty(penalty) for penalty in _PENALTIES
    }
    if penalty := max(ndcg_by_penalty, key=ndcg_by_penalty.__getitem__):
        weights = _fit_weights(inputs, targets, is_item, penalty) / feature_std
        return Head(float(weights[0]), weights[1:], penalty)
    return identity_head


def _fit_weights(features: Tensor, targets: Tensor, is_item: Tensor, penalty: float) -> Tensor:
    """The first weight, that of the model's score, has a penalty of 1 and is clipped at 0."""
    penalties = features.new_full(features.shape[2:], penalty)
    penalties[0] = 1.0
    weights = fit_softmax_regression(features, targets, ~is_item, torch.zeros_like(penalties), penalties)
    weights[0].clamp_(min=0)
    return weights
