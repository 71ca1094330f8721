"""A fitted model is a scorer: a dataclass of arrays that scores items for the rows of a query."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from recpipe.core.query import NO_ITEM, Query
from recpipe.kernels.neighbours import compute_product_at, compute_weighted_sums
from recpipe.kernels.sparse import SparseMatrix

Factors = tuple[Tensor, Tensor]

_PAIR_BLOCK = 2**16
_USER_BLOCK = 64


class Scorer(ABC):
    """Subclasses are dataclasses of tensors, sparse matrices, scorers and JSON values, so none is ever pickled.

    A subclass implements `score_all_items`. The other methods have defaults, and are overridden for speed.
    """

    kinds: ClassVar[dict[str, type[Scorer]]] = {}
    kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        """`kind` is the name under which the scorer is stored."""
        if kind:
            cls.kind, Scorer.kinds[kind] = kind, cls

    def score_items(self, query: Query, candidates: Tensor | None = None) -> Tensor:
        """Return new (B, items) scores or, given (B, C) `candidates`, their (B, C) scores with -inf for NO_ITEM."""
        if candidates is None:
            return self.score_all_items(query)
        is_item = candidates != NO_ITEM
        scores = torch.full(candidates.shape, -torch.inf, device=candidates.device)
        scores[is_item] = self.score_pairs(query[is_item.nonzero()[:, 0]], candidates[is_item])
        return scores

    @abstractmethod
    def score_all_items(self, query: Query) -> Tensor:
        """Return new (B, items) scores; higher is better. Ranking is fastest on the transpose of (items, B)."""

    def score_pairs(self, query: Query, items: Tensor) -> Tensor:
        """Return the score of `items[n]` for row n of `query`. A rating model accepts -1 for an unknown id."""
        if product := self.get_sparse_product(query):
            sparse_scores = compute_product_at(product.first, product.second, product.rows, items, product.length)
            return sparse_scores + product.base.score_pairs(query, items)
        _, group, counts = query.rows.unique(return_inverse=True, return_counts=True)
        order = group.argsort()
        distinct_query = query[order[counts.cumsum(0) - counts]]
        scores = torch.empty(len(query), device=items.device)
        pair_count = 0
        for start in range(0, len(counts), _USER_BLOCK):
            block = slice(start, start + _USER_BLOCK)
            pairs = order[pair_count : (pair_count := pair_count + int(counts[block].sum()))]
            scores[pairs] = self.score_all_items(distinct_query[block])[group[pairs] - start, items[pairs]]
        return scores

    def get_embeddings(self) -> tuple[Tensor, Tensor] | None:
        """Return the user and item embeddings, if the model has any."""
        return None

    def get_factors(self, query: Query) -> Factors | None:
        """Return (B, D) and (items, D) factors, if their product is the scores. Ranking is then much faster."""
        return None

    def get_sparse_product(self, query: Query) -> SparseProduct | None:
        """Return the scores as a sparse product plus factors, if they have that form. Ranking then skips most pairs."""
        return None

    @property
    def is_personalised(self) -> bool:
        """False if the order of the items does not depend on a user's history."""
        return True

    def get_visitor_model(self) -> VisitorModel | None:
        """Return a scorer that needs no user index. By default, that of the first nested scorer that has one."""
        models = (scorer.get_visitor_model() for scorer in self._iter_nested_scorers())
        return next((model._replace(is_exact=False) for model in models if model), None)

    def _iter_nested_scorers(self) -> Iterator[Scorer]:
        for value in vars(self).values():
            yield from (part for part in (value if isinstance(value, tuple) else [value]) if isinstance(part, Scorer))


class HistoryScorer(Scorer):
    """A scorer that never reads `query.user_indices`, so that it scores a visitor exactly as it scores a user."""

    is_linear: ClassVar[bool] = False  # whether a score is the sum of the scores for each history item alone

    def get_visitor_model(self) -> VisitorModel:
        return VisitorModel(self, is_exact=True, is_linear=self.is_linear)


class VisitorModel(NamedTuple):
    """The scorer behind visitors' lists and explanations."""

    scorer: Scorer
    is_exact: bool  # whether it gives the model's scores, rather than an approximation
    is_linear: bool


class SparseProduct(NamedTuple):
    """Scores as `first[rows] @ second`, which has no negative entry, plus those of `base`, which has factors."""

    first: SparseMatrix
    rows: Tensor  # one per row of the query
    second: SparseMatrix
    base: Scorer
    length: float = 0.0  # if not 0, each row of the product is scaled to this norm


def concatenate_factors(*terms: Factors | None) -> Factors | None:
    """Return the factors of the sum of `terms`, or None if a term has none."""
    factors = [term for term in terms if term]
    if len(factors) < len(terms):
        return None
    return torch.cat([left for left, _ in factors], 1), torch.cat([right for _, right in factors], 1)


@dataclass(frozen=True)
class EmbeddingScorer(Scorer, kind="embeddings"):
    """Scores by inner product."""

    user_vectors: Tensor  # (U, D)
    item_vectors: Tensor  # (I, D)

    def score_all_items(self, query: Query) -> Tensor:
        return (self.item_vectors @ self.user_vectors[query.user_indices].T).T

    def score_pairs(self, query: Query, items: Tensor) -> Tensor:
        batches = zip(query.user_indices.split(_PAIR_BLOCK), items.split(_PAIR_BLOCK), strict=True)
        return torch.cat([(self.user_vectors[users] * self.item_vectors[block]).sum(1) for users, block in batches])

    def get_embeddings(self) -> tuple[Tensor, Tensor]:
        return self.user_vectors, self.item_vectors

    def get_factors(self, query: Query) -> Factors:
        return self.user_vectors[query.user_indices], self.item_vectors

    def get_visitor_model(self) -> VisitorModel:
        return VisitorModel(_FoldInScorer(self.item_vectors), is_exact=False, is_linear=True)


@dataclass(frozen=True)
class _FoldInScorer(Scorer):
    """Uses the weighted sum of the unit vectors of a history's items as the user vector."""

    item_vectors: Tensor

    def score_all_items(self, query: Query) -> Tensor:
        return (self.item_vectors @ (query.history @ self._unit_vectors).T).T

    @cached_property
    def _unit_vectors(self) -> Tensor:
        return normalize(self.item_vectors)


@dataclass(frozen=True)
class ItemScorer(Scorer, kind="item-scores"):
    """The same scores for every user."""

    scores: Tensor  # (I,)

    def score_all_items(self, query: Query) -> Tensor:
        return self.scores[:, None].repeat(1, len(query)).T

    def score_pairs(self, query: Query, items: Tensor) -> Tensor:
        return self.scores[items]

    def get_factors(self, query: Query) -> Factors:
        return self.scores.new_ones(len(query), 1), self.scores[:, None]

    @property
    def is_personalised(self) -> bool:
        return False


@dataclass(frozen=True)
class TwoHopScorer(Scorer, kind="two-hop"):
    """Scores by the user's row of `first @ second`, such as from a user to similar users to their items."""

    first: SparseMatrix  # one row per user
    second: SparseMatrix
    tie_break: Tensor  # (I,) orders the items whose product is 0

    def score_all_items(self, query: Query) -> Tensor:
        return compute_weighted_sums(self.first.select_rows(query.user_indices), self.second).add_(self.tie_break)

    def get_sparse_product(self, query: Query) -> SparseProduct:
        return SparseProduct(self.first, query.user_indices, self.second, ItemScorer(self.tie_break))


@dataclass(frozen=True)
class ItemNeighbourScorer(HistoryScorer, kind="item-neighbours"):
    """Scores by `query.history @ similarities`."""

    similarities: SparseMatrix  # (I, I), with no negative entry
    tie_break: Tensor  # (I,) orders the items whose product is 0

    def score_all_items(self, query: Query) -> Tensor:
        return compute_weighted_sums(query.history, self.similarities).add_(self.tie_break)

    def get_sparse_product(self, query: Query) -> SparseProduct:
        return SparseProduct(query.histories.positive_matrix, query.rows, self.similarities, ItemScorer(self.tie_break))

    def get_visitor_model(self) -> VisitorModel:
        """Without `tie_break`, the scores are linear in the history."""
        return VisitorModel(replace(self, tie_break=torch.zeros_like(self.tie_break)), is_exact=True, is_linear=True)


@dataclass(frozen=True)
class ResizedScorer(Scorer, kind="resized"):
    """Adapts a scorer to a dataset with or without the new items. An item that `scorer` lacks scores -inf."""

    scorer: Scorer
    scorer_item_count: int
    item_count: int

    def score_all_items(self, query: Query) -> Tensor:
        scores = self.scorer.score_all_items(query.resize_items(self.scorer_item_count))
        return pad(scores, (0, self.item_count - self.scorer_item_count), value=-torch.inf)  # negative padding crops

    def score_pairs(self, query: Query, items: Tensor) -> Tensor:
        is_scored = items < self.scorer_item_count
        scores = torch.full(items.shape, -torch.inf, device=items.device)
        scored_query = query[is_scored]
        if bool((query.rows >= 0).all()):  # the unknown user of a rating model has no history
            scored_query = scored_query.resize_items(self.scorer_item_count)
        scores[is_scored] = self.scorer.score_pairs(scored_query, items[is_scored])
        return scores

    def get_visitor_model(self) -> VisitorModel | None:
        model = self.scorer.get_visitor_model()
        return model and model._replace(scorer=replace(self, scorer=model.scorer))


def resize_scorer(scorer: Scorer, scorer_item_count: int, item_count: int) -> Scorer:
    """Return `scorer`, which scores `scorer_item_count` items, as a scorer of `item_count` items."""
    return scorer if scorer_item_count == item_count else ResizedScorer(scorer, scorer_item_count, item_count)


@dataclass(frozen=True)
class FunctionScorer(Scorer):
    """Makes any function from a query to its scores rankable. It cannot be saved."""

    function: Callable[[Query], Tensor]

    def score_all_items(self, query: Query) -> Tensor:
        return self.function(query)
