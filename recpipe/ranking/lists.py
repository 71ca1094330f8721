"""Recommendations for the users of a dataset. Validation, evaluation and export all rank here."""

from typing import NamedTuple

import torch
from torch import Tensor

from recpipe.core.dataset import Dataset
from recpipe.core.graph import Graph
from recpipe.core.scorer import ItemScorer, Scorer
from recpipe.kernels.sparse import SparseMatrix
from recpipe.ranking.top_k import CategoryCap, RankedLists, select_top_k


class ItemFilter(NamedTuple):
    """The constraints on the items of a list."""

    eligible_mask: Tensor  # (I,)
    cap: CategoryCap | None = None


def build_fallback_scorer(dataset: Dataset) -> ItemScorer:
    """Return time-decayed popularity, for users without positives. New items score -inf, and so are not listed."""
    graph = dataset.graph
    return ItemScorer(dataset.pad_items(graph.recent_popularity / graph.user_count, -torch.inf))


def has_positives(graph: Graph, users: Tensor) -> Tensor:
    """Return whether each user has a positive edge. An index past the graph's last user is an unknown user."""
    return (users < graph.user_count) & (graph.positive_matrix.row_counts[users.clamp(max=graph.user_count - 1)] > 0)


def recommend_items(
    scorer: Scorer,
    dataset: Dataset,
    users: Tensor,
    k: int,
    seen: SparseMatrix | None,
    item_filter: ItemFilter | None = None,
) -> RankedLists:
    """Return the top `k` items of each user: by `scorer`, or by the fallback for a user without positives."""
    is_personal, query = has_positives(dataset.graph, users), dataset.build_query(users)
    eligible_mask, cap = item_filter or ItemFilter(dataset.eligible_mask)
    model_lists = select_top_k(scorer, query[is_personal], k, eligible_mask, seen, cap=cap)
    fallback_lists = select_top_k(build_fallback_scorer(dataset), query[~is_personal], k, eligible_mask, seen, cap=cap)
    order = (~is_personal).argsort(stable=True).argsort()
    return RankedLists(*(torch.cat(parts)[order] for parts in zip(model_lists, fallback_lists, strict=True)))
