"""Detects a model whose scores do not depend on the user."""

import torch

from recpipe.core.dataset import Dataset
from recpipe.core.scorer import FunctionScorer, Scorer
from recpipe.evaluation.holdout import sample_rows
from recpipe.kernels.sparse import SparseMatrix
from recpipe.ranking.rerank import Reranker
from recpipe.ranking.top_k import NO_ITEM, select_top_k

_MAX_USERS, _LIST_LENGTH = 256, 10
_MIN_ITEMS_PER_RANK = 5  # with fewer eligible items, any two lists overlap


def compute_score_swap_overlap(scorer: Scorer, dataset: Dataset, seen: SparseMatrix | None) -> float | None:
    """Return the share of a user's top items that are unchanged by using another user's scores.

    Comparing finished lists would miss a collapse, since excluding seen items makes even those of `popular` differ.
    """
    users = sample_rows(dataset.positive_matrix.row_counts.nonzero().squeeze(1), _MAX_USERS)
    k = min(_LIST_LENGTH, int(dataset.eligible_mask.sum()) // _MIN_ITEMS_PER_RANK)
    if len(users) < 2 or not k:
        return None
    order = torch.randperm(len(users), generator=torch.Generator().manual_seed(0)).to(users.device)
    other_users = users.new_zeros(len(dataset.users))
    other_users[users[order]] = users[order].roll(1)
    scorer = scorer.source if isinstance(scorer, Reranker) else scorer  # the source decides a list's items
    swapped = FunctionScorer(lambda query: scorer.score_items(dataset.build_query(other_users[query.user_indices])))
    items, swapped_items = (
        select_top_k(source, dataset.build_query(users), k, dataset.eligible_mask, seen).items
        for source in (scorer, swapped)
    )
    is_shared = (items[:, :, None] == swapped_items[:, None]).any(2)[items != NO_ITEM]
    return float(is_shared.double().mean()) if len(is_shared) else None
