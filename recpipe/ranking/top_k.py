"""Exact top-K, with ties broken by the lower item index. Any scorer can be ranked a block of scores at a time."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from recpipe.base.errors import TrainingError
from recpipe.base.progress import track_steps
from recpipe.core.query import NO_ITEM, Query
from recpipe.core.scorer import ItemScorer, Scorer
from recpipe.kernels import device
from recpipe.kernels.neighbours import DenseAddend, find_top_product_entries
from recpipe.kernels.sparse import SparseMatrix
from recpipe.ranking.rerank import Reranker

__all__ = ["NO_ITEM", "CategoryCap", "RankedLists", "select_top_k"]

_GROUP_SIZE = 32
_BLOCK_SCORES = 2**22  # about the size of the last-level cache
_ACCELERATOR_SCORES = 2**27
_MIN_ROW_LENGTH = 4096  # caps the users per block, because some scorers allocate users × users arrays
_FUSED_MIN_SCORES, _FUSED_MAX_K = (
    10**8,
    128,
)  # fewer scores do not amortise loading numba; insertion is slow for larger k


class RankedLists(NamedTuple):
    items: Tensor  # (N, K)
    scores: Tensor  # (N, K), -inf where the item is NO_ITEM


class CategoryCap(NamedTuple):
    """A list holds at most `most` items of a category."""

    categories: Tensor  # (I,), from 1; 0 is no category, which has no cap
    max_count: int


def select_top_k(
    scorer: Scorer,
    query: Query,
    k: int,
    allowed: Tensor,
    exclude: SparseMatrix | None = None,
    block_size: int | None = None,
    cap: CategoryCap | None = None,
) -> RankedLists:
    """Return the top `k` `allowed` items of each row of `query`, without those in its row of `exclude`.

    `exclude` is indexed by `query.rows`.
    """
    k, rows = min(k, len(allowed)), query.rows
    shape = len(rows), len(allowed)
    seen = (
        SparseMatrix.from_coordinates(rows[:0], rows[:0], None, shape) if exclude is None else exclude.select_rows(rows)
    )
    if isinstance(scorer, Reranker):  # the candidates satisfy every constraint, in any order
        candidates = select_top_k(scorer.source, query, max(k, scorer.candidates), allowed, exclude, block_size, cap)
        lists = RankedLists(*(part[:, :k] for part in scorer.rerank_lists(query, *candidates)))
    else:
        fast_lists = None if cap else _select_by_fast_path(scorer, query, k, allowed, seen)
        lists = fast_lists or _select_in_blocks(scorer, query, k, allowed, seen, block_size, cap)
    if not bool((lists.scores < torch.inf).all()):
        raise TrainingError("The model produced scores that are not finite. Lower model.learning_rate and rerun.")
    lists.items.masked_fill_(lists.scores == -torch.inf, NO_ITEM)
    return lists


def _select_by_fast_path(
    scorer: Scorer, query: Query, k: int, allowed: Tensor, seen: SparseMatrix
) -> RankedLists | None:
    """Return the lists without materialising all scores, or None if the scorer's structure does not allow it."""
    if isinstance(scorer, ItemScorer):
        return _select_from_shared_order(scorer.scores, k, allowed, seen)
    if (product := scorer.get_sparse_product(query)) and (factors := product.base.get_factors(query)):
        base = product.base
        base_lists = _select_by_fast_path(base, query, k, allowed, seen) or _select_in_blocks(
            base, query, k, allowed, seen
        )
        addend = DenseAddend(*factors, base_lists.items.masked_fill_(base_lists.scores == -torch.inf, NO_ITEM))
        first = product.first.select_rows(product.rows)
        return RankedLists(*find_top_product_entries(first, product.second, k, allowed, seen, addend, product.length))
    is_large = (
        not device.is_on_accelerator(allowed) and len(query) * len(allowed) >= _FUSED_MIN_SCORES and k <= _FUSED_MAX_K
    )
    if not (is_large and (factors := scorer.get_factors(query)) and all(side.sum().isfinite() for side in factors)):
        return None
    from recpipe.kernels.fused_top_k import select_top_products

    return RankedLists(*select_top_products(*factors, k, allowed, seen))


def _select_from_shared_order(scores: Tensor, k: int, allowed: Tensor, seen: SparseMatrix) -> RankedLists:
    """All users share one item order, so a list is the first `k` unseen items of that order."""
    (row_count, item_count), ranks = seen.shape, torch.arange(k, device=scores.device)
    ordered, order = scores.masked_fill(~allowed, -torch.inf).sort(descending=True, stable=True)
    keys = (seen.rows * item_count + order.argsort()[seen.columns]).unique()
    seen_ranks = SparseMatrix.from_coordinates(keys // item_count, keys % item_count, None, seen.shape)
    unseen_ranks = seen_ranks.find_nth_absent(torch.arange(row_count, device=scores.device)[:, None], ranks)
    return RankedLists(pad(order, (0, k))[unseen_ranks], pad(ordered, (0, k), value=-torch.inf)[unseen_ranks])


def _select_in_blocks(
    scorer: Scorer,
    query: Query,
    k: int,
    allowed: Tensor,
    seen: SparseMatrix,
    size: int | None = None,
    cap: CategoryCap | None = None,
) -> RankedLists:
    rows = query.rows
    max_scores = _ACCELERATOR_SCORES if device.is_on_accelerator(rows) else _BLOCK_SCORES
    size = size or min(max(max_scores // len(allowed) // 64, 1) * 64, max_scores // _MIN_ROW_LENGTH)
    excluded_items, seen_rows = (~allowed).nonzero().squeeze(1), seen.rows % size
    offsets, negative_infinity = (
        [*seen.offsets[:-1:size].tolist(), len(seen_rows)],
        torch.tensor(-torch.inf, device=rows.device),
    )
    lists = RankedLists(rows.new_empty(len(rows), k), torch.empty(len(rows), k, device=rows.device))
    for start in track_steps(range(0, len(rows), size), "ranking"):
        block, edges = slice(start, start + size), slice(*offsets[start // size : start // size + 2])
        scores = scorer.score_items(query[block]).T.index_fill_(0, excluded_items, -torch.inf)  # (I, B)
        scores.index_put_((seen.columns[edges], seen_rows[edges]), negative_infinity)
        lists.items[block], lists.scores[block] = (
            _select_capped(scores, k, cap) if cap else _select_by_groups(scores, k)
        )
        del scores  # so that the next block reuses the same cached memory
    return lists


def _select_capped(scores: Tensor, k: int, cap: CategoryCap) -> tuple[Tensor, Tensor]:
    """Select greedily by score, skipping full categories. Each iteration masks at least one full category."""
    width, category_count = min(2 * k, len(scores)), int(cap.categories.max()) + 1
    while True:
        items, values = _select_by_groups(scores, width)
        categories = cap.categories[items]
        grouped, order = categories.sort(dim=1, stable=True)
        rank = torch.arange(width, device=scores.device) - torch.searchsorted(grouped, grouped)  # in its category
        exceeds_cap = (rank.gather(1, order.argsort(1)) >= cap.max_count) & (categories > 0) & values.isfinite()
        if bool((exceeds_cap.sum(1) <= width - k).all()):
            first = exceeds_cap.byte().argsort(dim=1, stable=True)[:, :k]
            return items.gather(1, first), values.gather(1, first)
        is_full = exceeds_cap.new_zeros(category_count, len(items))
        is_full[categories[exceeds_cap], exceeds_cap.nonzero()[:, 0]] = True
        scores.masked_fill_(is_full[cap.categories], -torch.inf)
        scores.scatter_(0, items.T, values.masked_fill(exceeds_cap, -torch.inf).T)


def _select_by_groups(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return the top `k` of each column. Only the `k` groups with the largest maxima can contain them."""
    group_count = len(scores) // _GROUP_SIZE
    if group_count <= k:
        return _select_largest(scores.T.contiguous(), k)
    grouped_count = group_count * _GROUP_SIZE
    grouped = scores[:grouped_count].unflatten(0, (group_count, _GROUP_SIZE))
    groups = _select_largest(grouped.amax(1).T.contiguous(), k)[0].sort().values  # (B, k), in index order to break ties
    members = grouped.permute(2, 0, 1).gather(1, groups[:, :, None].expand(-1, -1, _GROUP_SIZE))
    best, values = _select_largest(torch.cat([members.flatten(1), scores[grouped_count:].T], 1), k)
    starts = (
        pad(groups, (0, 1), value=group_count) * _GROUP_SIZE
    )  # the remaining items form a last group, always included
    return starts.gather(1, best // _GROUP_SIZE) + best % _GROUP_SIZE, values


def _select_largest(values: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return the indices and values of each row's `k` largest entries; the lower index wins a tie."""
    if device.is_on_accelerator(values):  # detecting ties would need a host synchronisation
        positions = _build_sort_keys(values).topk(k).indices
        return positions, values.gather(1, positions)
    top, positions = values.topk(min(k + 1, values.shape[1]))
    if len(tied := (top[:, 1:] == top[:, :-1]).any(1).nonzero().squeeze(1)):
        positions[tied] = _build_sort_keys(values[tied]).topk(top.shape[1]).indices
    return positions[:, :k], top[:, :k]


def _build_sort_keys(values: Tensor) -> Tensor:
    """Pack value and index into an int64 that sorts by value, then by lower index. Adding 0 maps -0 to 0."""
    bits = (values.nan_to_num(torch.inf, torch.inf, -torch.inf) + 0.0).view(torch.int32)
    return ((bits ^ ((bits >> 31) & 0x7FFFFFFF)).long() << 32) - torch.arange(values.shape[1], device=values.device)
