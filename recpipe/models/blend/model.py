"""A weighted sum of other models' scores and, for ranking, of item popularity and its trend."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import torch
from torch import Tensor
from torch.nn.functional import pad

from recpipe.core.dataset import Dataset
from recpipe.core.graph import Graph
from recpipe.core.query import Query
from recpipe.core.scorer import (
    EmbeddingScorer,
    Factors,
    FunctionScorer,
    ItemNeighbourScorer,
    ItemScorer,
    Scorer,
    SparseProduct,
    TwoHopScorer,
    concatenate_factors,
)
from recpipe.evaluation.holdout import sample_rows
from recpipe.kernels.normalisation import compute_safe_power
from recpipe.models.blend.settings import BlendSettings
from recpipe.models.blend.weights import BlendWeights, fit_ranking_weights, fit_rating_weights
from recpipe.ranking.lists import recommend_items
from recpipe.ranking.top_k import NO_ITEM
from recpipe.training.context import FitContext, FitResult

_CALIBRATION_USERS, _CALIBRATION_ITEMS = 256, 100
_BIAS_NORM_RATIO = 0.1  # relative to an item vector's norm, so that the bias barely affects item similarity


@dataclass(frozen=True)
class BlendScorer(Scorer, kind="blend"):
    """Each member's scores for a user are normalised first, because their norm depends on the user's history."""

    members: tuple[Scorer, ...]  # members without embeddings, by descending weight
    weights: list[float]
    products: EmbeddingScorer  # the embedding members and the item biases, already normalised and weighted

    def score_all_items(self, query: Query) -> Tensor:
        parts = (
            _normalise_scores(member.score_items(query), w)
            for member, w in zip(self.members, self.weights, strict=True)
        )
        user_vectors, item_vectors = self.products.get_factors(query)
        return reduce(Tensor.add_, parts).T.addmm_(item_vectors, user_vectors.T).T

    def get_sparse_product(self, query: Query) -> SparseProduct | None:
        match [member.get_sparse_product(query) for member in self.members]:
            case [SparseProduct(base=ItemScorer(scores=tie_break)) as product] if not tie_break.any():
                return product._replace(base=self.products, length=self.weights[0])
        return None


@dataclass(frozen=True)
class RatingBlendScorer(Scorer, kind="rating-blend"):
    members: tuple[Scorer, ...]
    weights: list[float]  # sum to 1

    def score_all_items(self, query: Query) -> Tensor:
        return self._average_scores([member.score_items(query) for member in self.members])

    def score_pairs(self, query: Query, items: Tensor) -> Tensor:
        return self._average_scores([member.score_pairs(query, items) for member in self.members])

    def get_factors(self, query: Query) -> Factors | None:
        terms = [member.get_factors(query) for member in self.members]
        return concatenate_factors(
            *(term and (weight * term[0], term[1]) for term, weight in zip(terms, self.weights, strict=True))
        )

    def _average_scores(self, scores: list[Tensor]) -> Tensor:
        total = scores[0].mul_(self.weights[0])
        for member_scores, weight in zip(scores[1:], self.weights[1:], strict=True):
            total.add_(member_scores, alpha=weight)
        return total


def fit_model(settings: BlendSettings, dataset: Dataset, context: FitContext) -> FitResult:
    graph, members, is_ranking = (
        dataset.graph,
        [_remove_tie_break(member) for member in context.dependencies],
        context.task == "ranking",
    )
    units = [_compute_score_unit(member, dataset) if is_ranking else 1.0 for member in members]
    if settings.weights != "auto":
        blend_weights = BlendWeights(
            [w / sum(settings.weights) for w in settings.weights], settings.popularity, settings.trend
        )
    elif not context.validation:
        blend_weights = BlendWeights(*(context.selected_hyperparameters[name] for name in BlendWeights._fields))
    elif is_ranking:
        calibrated = [_normalise_scorer(member, 1 / unit) for member, unit in zip(members, units, strict=True)]
        blend_weights = fit_ranking_weights(calibrated, _compute_item_features(graph), context.validation)
    else:
        blend_weights = fit_rating_weights(members, context.validation)

    order = sorted(
        (index for index, w in enumerate(blend_weights.weights) if w), key=lambda index: -blend_weights.weights[index]
    )
    selected_members, weights = (
        tuple(members[index] for index in order),
        [blend_weights.weights[index] / units[index] for index in order],
    )
    if not is_ranking:
        return FitResult(RatingBlendScorer(selected_members, weights), blend_weights._asdict())
    features = _compute_item_features(graph)
    weighted_members = list(zip(selected_members, weights, strict=True))
    embedding_members = [(member, weight) for member, weight in weighted_members if isinstance(member, EmbeddingScorer)]
    other_members = [(member, weight) for member, weight in weighted_members if not isinstance(member, EmbeddingScorer)]
    products = _merge_embedding_scorers(
        embedding_members, features @ features.new_tensor([blend_weights.popularity, blend_weights.trend]), graph
    )
    scorer = (
        BlendScorer(tuple(member for member, _ in other_members), [weight for _, weight in other_members], products)
        if other_members
        else products
    )
    return FitResult(scorer, blend_weights._asdict())


def _remove_tie_break(member: Scorer) -> Scorer:
    """Return `member` with a zero tie-break term, because the other members break its ties."""
    return (
        replace(member, tie_break=0 * member.tie_break)
        if isinstance(member, TwoHopScorer | ItemNeighbourScorer)
        else member
    )


def _compute_item_features(graph: Graph) -> Tensor:
    """Return (I, 2) centred features: log popularity, and its recent minus overall value (0 without timestamps)."""
    overall, recent = graph.popularity.log1p(), graph.recent_popularity.log1p()
    features = torch.stack([overall, recent - overall], 1)
    return features - features.mean(0)


def _normalise_scores(scores: Tensor, length: float) -> Tensor:
    return scores.mul_(length * compute_safe_power((scores * scores).sum(1, keepdim=True), -0.5))


def _normalise_scorer(member: Scorer, length: float) -> Scorer:
    if isinstance(member, EmbeddingScorer):
        left, right = member.get_embeddings()
        lengths = ((left @ (right.T @ right)) * left).sum(1, keepdim=True).clamp(min=0).sqrt()
        return EmbeddingScorer(left * (length * compute_safe_power(lengths, -1)), right)
    return FunctionScorer(lambda query: _normalise_scores(member.score_items(query), length))


def _compute_score_unit(member: Scorer, dataset: Dataset) -> float:
    """Return the standard deviation of `member`'s top scores. In this unit, equal weights have equal effect."""
    users = sample_rows(dataset.positive_matrix.row_counts.nonzero().squeeze(1), _CALIBRATION_USERS)
    lists = recommend_items(_normalise_scorer(member, 1.0), dataset, users, _CALIBRATION_ITEMS, dataset.seen_matrix)
    scores = lists.scores.masked_fill(lists.items == NO_ITEM, torch.nan)
    deviation = float((scores - scores.nanmean(1, keepdim=True)).square().nanmean(1).sqrt().nanmean())
    return deviation if deviation > 1e-9 else 1.0


def _merge_embedding_scorers(
    members: Sequence[tuple[EmbeddingScorer, float]], biases: Tensor, graph: Graph
) -> EmbeddingScorer:
    """Merge `members` into one inner product by concatenating their vectors. `biases` add one dimension."""
    users, items = [biases.new_zeros(graph.user_count, 0)], [biases.new_zeros(graph.item_count, 0)]
    for member, weight in members:
        scaled = _normalise_scorer(member, weight).get_embeddings()
        assert scaled
        # Equalise the norms, so that no member dominates the cosines of the concatenated vectors.
        norm_factor = weight**0.5 / float(scaled[1].norm(dim=1).mean().clamp(min=1e-12))
        users.append(scaled[0] / norm_factor)
        items.append(scaled[1] * norm_factor)
    left, right = torch.cat(users, 1), torch.cat(items, 1)
    ratio = float(biases.abs().mean()) / (_BIAS_NORM_RATIO * float(right.norm(dim=1).mean()) or 1.0) or 1.0
    return EmbeddingScorer(pad(left, (0, 1), value=ratio), torch.cat([right, biases[:, None] / ratio], 1))
