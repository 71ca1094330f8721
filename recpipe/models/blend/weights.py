"""Fits a blend's weights on validation, with a prior of equal weights."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from recpipe.core.scorer import FunctionScorer, Scorer
from recpipe.evaluation.lists import find_hits
from recpipe.evaluation.ratings import predict_ratings
from recpipe.evaluation.validation import Validation
from recpipe.ranking.lists import recommend_items
from recpipe.ranking.top_k import NO_ITEM
from recpipe.training.softmax_regression import compute_logits, fit_softmax_regression

_BLOCK_SIZE = 64
_POOL_SIZE, _REFINEMENT_SIZE = 160, 60  # candidates per user in the first fit, and in the refinements
_POOL_TREND_WEIGHT = 0.5  # admits trending items to the candidates
_PRIOR_WEIGHT, _PRIOR_STRENGTH = 0.8, 20.0
_RATING_PRIOR_STRENGTH = 20.0  # in squared errors
_MIN_WEIGHT_SHARE = 0.1  # a member with less weight is not worth the cost of its refit and scoring


class BlendWeights(NamedTuple):
    weights: list[float]  # one per member; they sum to 1
    popularity: float
    trend: float


class _CandidatePool(NamedTuple):
    """The top-scoring candidate items of each validation user."""

    features: Tensor  # (N, C, members + 2)
    targets: Tensor  # (N, C): above 0 for a held-out positive
    is_padding: Tensor  # (N, C): true past the end of a short list

    def select_best(self, weights: Tensor, size: int) -> "_CandidatePool":
        top = compute_logits(self.features, self.is_padding, weights).topk(min(size, self.is_padding.shape[1])).indices
        return _CandidatePool(
            self.features.take_along_dim(top[:, :, None], 1), *(part.gather(1, top) for part in self[1:])
        )


def fit_ranking_weights(members: Sequence[Scorer], item_features: Tensor, validation: Validation) -> BlendWeights:
    """Fit the weights by softmax regression of the held-out positives among each user's candidates."""
    if not len(validation.users):
        return BlendWeights([1 / len(members)] * len(members), 0.0, 0.0)
    pools = [
        _collect_candidates(members, item_features, validation, users) for users in validation.users.split(_BLOCK_SIZE)
    ]
    pool = _CandidatePool(*map(torch.cat, zip(*pools, strict=True)))

    def solve_weights(member_indices: list[int]) -> Tensor:
        member_pool = pool._replace(features=pool.features[:, :, [*member_indices, -2, -1]])
        prior = pad(member_pool.features.new_full((len(member_indices),), _PRIOR_WEIGHT / len(member_indices)), (0, 2))
        weights = fit_softmax_regression(*member_pool, prior, _PRIOR_STRENGTH)
        for _ in range(2):
            weights = (
                weights
                + fit_softmax_regression(*member_pool.select_best(weights, _REFINEMENT_SIZE), prior, _PRIOR_STRENGTH)
            ) / 2
        return weights

    weights, (popularity, trend) = _prune_members(solve_weights, len(members))
    if trend < 0:  # an artefact of a random holdout, which would penalise new items
        pool.features[:, :, -1] = 0
        weights, (popularity, trend) = _prune_members(solve_weights, len(members))
    return BlendWeights(weights, popularity, trend)


def fit_rating_weights(members: Sequence[Scorer], validation: Validation) -> BlendWeights:
    """Fit weights that sum to 1 by regularised least squares."""
    held_out = validation.ratings
    predictions = torch.stack(
        [predict_ratings(member, validation.dataset, held_out.users, held_out.items) for member in members], 1
    )
    errors = (predictions - held_out.values[:, None]).double()

    def solve_weights(member_indices: list[int]) -> Tensor:
        gram = errors[:, member_indices].T @ errors[:, member_indices]
        gram.diagonal().add_(_RATING_PRIOR_STRENGTH * errors.square().mean() + 1e-12)
        weights: Tensor = torch.linalg.solve(gram, torch.ones_like(gram[0]))
        return weights

    return BlendWeights(_prune_members(solve_weights, len(members))[0], 0.0, 0.0)


def _prune_members(solve_weights: Callable[[list[int]], Tensor], member_count: int) -> tuple[list[float], list[float]]:
    """Remove the lowest-weight member until all reach `_MIN_WEIGHT_SHARE`.

    Return the members' normalised weights, and the item features' weights on the same scale.
    """
    member_indices = list(range(member_count))
    while True:
        weights = solve_weights(member_indices)
        member_weights = weights[: len(member_indices)]
        if (
            len(member_indices) == 1
            or member_weights.min() >= _MIN_WEIGHT_SHARE * member_weights.clamp(min=0).sum() > 0
        ):
            break
        del member_indices[int(member_weights.argmin())]
    if member_weights.sum() <= 0:  # no member separates positives from negatives, so the weights have no scale
        weights = pad(torch.ones_like(member_weights), (0, len(weights) - len(member_weights)))
    scaled = [round(weight, 3) for weight in (weights / weights[: len(member_indices)].sum()).tolist()]
    shares = dict(zip(member_indices, scaled, strict=False))
    return [shares.get(member, 0.0) for member in range(member_count)], scaled[len(member_indices) :]


def _collect_candidates(
    members: Sequence[Scorer], item_features: Tensor, validation: Validation, users: Tensor
) -> _CandidatePool:
    """Return the candidates of `users`, selected by the unweighted sum of the members' scores and the trend."""
    holdout, query = validation.holdout, validation.dataset.build_query(users)
    scores = [member.score_items(query) for member in members]
    summed = sum(scores[1:], scores[0] + _POOL_TREND_WEIGHT * len(members) * item_features[:, 1])
    items = recommend_items(FunctionScorer(lambda _: summed), validation.dataset, users, _POOL_SIZE, holdout.seen).items
    features = torch.stack([member_scores.gather(1, items.clamp(min=0)) for member_scores in scores], 2)
    # The exponent is between weighting positives equally (0) and users equally (1), like NDCG.
    targets = find_hits(items, users, holdout.truth) / holdout.truth.row_counts[users, None] ** 0.75
    return _CandidatePool(torch.cat([features, item_features[items]], 2), targets, items == NO_ITEM)
