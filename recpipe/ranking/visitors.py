"""Lists and explanations that are computed from a history alone, without a user index."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from recpipe.core.dataset import Dataset
from recpipe.core.query import NO_ITEM, Query
from recpipe.core.reasons import ExplainingScorer, Explanations, Reason
from recpipe.core.scorer import ItemScorer, ResizedScorer, Scorer, VisitorModel
from recpipe.kernels.normalisation import compute_safe_power
from recpipe.kernels.sparse import SparseMatrix
from recpipe.ranking.lists import ItemFilter, build_fallback_scorer
from recpipe.ranking.rescale import RescaledScorer
from recpipe.ranking.top_k import select_top_k


@dataclass(frozen=True)
class CooccurrenceScorer(Scorer):
    """Scores an item by the users that it shares with the history's items, with high degrees discounted."""

    positive_matrix: SparseMatrix

    def score_all_items(self, query: Query) -> Tensor:
        user_degrees, item_degrees = self._degrees
        history = query.history.to_dense_transpose() * compute_safe_power(item_degrees, -0.75)
        user_weights = (self.positive_matrix @ history) * compute_safe_power(user_degrees, -0.5)
        return ((self.positive_matrix.T @ user_weights) * compute_safe_power(item_degrees, -0.25)).T

    @cached_property
    def _degrees(self) -> tuple[Tensor, Tensor]:
        return self.positive_matrix.sum_rows()[:, None], self.positive_matrix.sum_columns()[:, None]


def resolve_visitor_model(scorer: Scorer, dataset: Dataset) -> VisitorModel | None:
    """Return the visitor model of `scorer`, or else co-occurrence. None if `scorer` is not personalised."""
    if not scorer.is_personalised:
        return None
    return scorer.get_visitor_model() or VisitorModel(
        CooccurrenceScorer(dataset.positive_matrix), is_exact=False, is_linear=True
    )


def recommend_to_visitor(
    model: VisitorModel | None, dataset: Dataset, items: Tensor, k: int, exclude_seen: bool, item_filter: ItemFilter
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the items and scores of the list for the history `items`, and whether `model` scored each entry.

    The fallback breaks ties, and fills the list after the items that `model` scores: for a linear model those with
    a positive score, and for any other those with a finite one.
    """
    query, fallback_scores = build_history_query(dataset, items), build_fallback_scorer(dataset).scores
    model_scores = torch.full_like(fallback_scores, -torch.inf)
    if model:
        model_scores = model.scorer.score_items(query)[0]
        if model.is_linear:
            model_scores = model_scores.where(model_scores > 0, -torch.inf)
    order = fallback_scores.argsort(descending=True, stable=True)
    order = order[model_scores[order].argsort(descending=True, stable=True)]
    is_personal = model_scores.isfinite()
    scores = model_scores.where(is_personal, fallback_scores)
    (listed_items,), _ = select_top_k(
        ItemScorer(-order.argsort().float()),
        query,
        k,
        item_filter.eligible_mask & scores.isfinite(),
        query.history if exclude_seen else None,
        cap=item_filter.cap,
    )
    listed_items = listed_items[listed_items != NO_ITEM]
    return listed_items, scores[listed_items], is_personal[listed_items]


def compute_explanations(scorer: Scorer, query: Query, items: Tensor) -> Explanations | None:
    """Return the reasons for the (B, C) `items`, or None if `scorer` neither is nor wraps an `ExplainingScorer`."""
    match scorer:
        case ExplainingScorer():
            return scorer.explain_items(query, items)
        case RescaledScorer():
            return compute_explanations(scorer.scorer, query, items)
        case ResizedScorer(scorer_item_count=item_count):
            is_new = items >= item_count
            result = compute_explanations(scorer.scorer, query.resize_items(item_count), items.masked_fill(is_new, 0))
            return result and Explanations(
                result.reasons.masked_fill(is_new, Reason.NEW), result.source_items.masked_fill(is_new, NO_ITEM)
            )
    return None


def build_single_item_query(dataset: Dataset, items: Tensor, weights: Tensor | None = None) -> Query:
    """Return a query with one visitor per item of `items`, whose history is that item alone."""
    rows = torch.arange(len(items), device=items.device)
    return dataset.build_visitor_query(
        SparseMatrix.from_coordinates(rows, items, weights, (len(items), dataset.item_count))
    )


def build_history_query(dataset: Dataset, items: Tensor) -> Query:
    """Return the query of one visitor whose history is `items`, oldest first."""
    return dataset.build_visitor_query(
        SparseMatrix.from_coordinates(torch.zeros_like(items), items, None, (1, dataset.item_count))
    )


def compute_supports(model: VisitorModel, dataset: Dataset, history: Tensor, weights: Tensor, items: Tensor) -> Tensor:
    """Return (len(history), len(items)): how much each history item alone raises each score over an empty history.

    For a linear model, a column sums to the item's score.
    """
    query = build_single_item_query(dataset, history, weights)
    supports = model.scorer.score_items(query, items.expand(len(history), -1))
    if model.is_linear:
        return supports
    empty_history = SparseMatrix.from_coordinates(history[:0], history[:0], None, (1, dataset.item_count))
    return supports - model.scorer.score_items(dataset.build_visitor_query(empty_history), items[None])
