"""The scorer that the candidate generators share, and the selection of their hyperparameters."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from recpipe.core.query import NO_ITEM, Query
from recpipe.core.reasons import ExplainingScorer, Explanations, Reason
from recpipe.core.scorer import ItemScorer, Scorer, SparseProduct
from recpipe.kernels.neighbours import compute_weighted_sums
from recpipe.kernels.sparse import SparseMatrix
from recpipe.models.sequence.history import History
from recpipe.models.sequence.matrices import build_identity
from recpipe.training.context import FitContext, FitResult, Hyperparameters, TrainingStep

_TIE_BREAK_SCALE = 1e-9


@dataclass(frozen=True)
class ProfileScorer(ExplainingScorer):
    """Scores by `profile @ matrix`, where a row's profile weights the items of its history."""

    reason: ClassVar[Reason]

    matrix: SparseMatrix  # (items, items), with no negative entry
    tie_break: Tensor  # (items,) orders the items whose product is 0

    @abstractmethod
    def build_profile(self, history: History) -> SparseMatrix: ...

    def score_all_items(self, query: Query) -> Tensor:
        return compute_weighted_sums(self._build_query_profile(query), self.matrix).add_(self.tie_break)

    def get_sparse_product(self, query: Query) -> SparseProduct:
        distinct_query, rows = select_distinct_rows(query)
        return SparseProduct(self._build_query_profile(distinct_query), rows, self.matrix, ItemScorer(self.tie_break))

    def explain_items(self, query: Query, items: Tensor) -> Explanations:
        identity = build_identity(self.matrix.width, items.device)
        source_items = find_source_items(self._build_query_profile(query), self.matrix, identity, items)
        return Explanations(torch.where(source_items == NO_ITEM, Reason.TRENDING, self.reason), source_items)

    def _build_query_profile(self, query: Query) -> SparseMatrix:
        return self.build_profile(History.from_query(query, self.matrix.width))


def select_distinct_rows(query: Query) -> tuple[Query, Tensor]:
    """Return `query` without repeated rows, and the index in that of each row of `query`."""
    _, indices, counts = query.rows.unique(return_inverse=True, return_counts=True)
    return query[indices.argsort()[counts.cumsum(0) - counts]], indices


def find_source_items(profile: SparseMatrix, left: SparseMatrix, right: SparseMatrix, items: Tensor) -> Tensor:
    """Return the history item with the largest term in `profile @ left @ right.T`, at each of the (B, C) `items`.

    It is NO_ITEM where no term is positive.
    """
    source_items = torch.full_like(items, NO_ITEM)
    for row in profile.row_counts.nonzero():
        history = profile.select_rows(row)
        terms = compute_weighted_sums(left.select_rows(history.columns), right.select_rows(items[row[0]]).T)
        largest_terms, indices = (terms * history.values[:, None]).max(0)
        source_items[row] = history.columns[indices].where(largest_terms > 0, NO_ITEM)
    return source_items


def build_tie_break(popularity: Tensor) -> Tensor:
    """Return `popularity` scaled below any personal score."""
    return _TIE_BREAK_SCALE * popularity / popularity.max().clamp(min=1e-20)


def select_scorer(
    candidates: Sequence[Hyperparameters], build_scorer: Callable[..., Scorer], context: FitContext
) -> FitResult:
    """Return `build_scorer(**candidate)` for the candidate of the highest validation NDCG. The first wins a tie."""
    validation = context.validation
    if validation is None or len(candidates) == 1:
        selected = dict(context.selected_hyperparameters or candidates[0])
        return FitResult(build_scorer(**selected), selected)
    ndcg = [validation.compute_ndcg(build_scorer(**candidate)) for candidate in candidates]
    names = (", ".join(f"{name} {value and f'{value:.3g}'}" for name, value in row.items()) for row in candidates)
    selected = candidates[ndcg.index(max(ndcg))]
    steps = [TrainingStep(name, 0, None, value) for name, value in zip(names, ndcg, strict=True)]
    return FitResult(build_scorer(**selected), selected, steps)
