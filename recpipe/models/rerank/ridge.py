"""An item-item ridge regression over the most popular items, truncated to a sparse matrix.

It is EASE (Steck, WWW 2019, arXiv:1905.03375) on weighted histories, with a penalty that grows with popularity.
"""

import torch
from torch import Tensor

from recpipe.kernels.neighbours import compute_weighted_sums
from recpipe.kernels.normalisation import compute_safe_power
from recpipe.kernels.sparse import SparseMatrix
from recpipe.models.sequence.history import History

_MAX_EVENTS_PER_ROW = 600  # bounds the Gram matrix's cost, which is quadratic in it
_NEIGHBOUR_COUNT = 600
_MIN_WEIGHT = 0.02
_PENALTY = 8  # times the mean of the Gram matrix's diagonal


def fit_ridge(
    history: History, event_weights: Tensor, recent_weights: Tensor | None, max_items: int
) -> dict[str, SparseMatrix]:
    """Return (items, items) weights, for the `max_items` items with the largest `event_weights`.

    `ridge` predicts a user's items from their other items. `recent_ridge` predicts only their recent items, which
    `recent_weights` select: what users with a similar history choose now.
    """
    popularity = history.count_by_item(event_weights)
    items = popularity.argsort(descending=True, stable=True)[: min(max_items, int((popularity > 0).sum()))]
    item_users = _build_item_users(history, event_weights, items)
    gram = compute_weighted_sums(item_users, item_users.T)
    diagonal = gram.diagonal()
    diagonal.add_(diagonal + _PENALTY * diagonal.mean())
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(gram.mT)).mT  # symmetric, and contiguous in this layout
    ridge = inverse / -inverse.diagonal()
    matrices = {"ridge": ridge}
    if recent_weights is not None:
        weights = inverse @ compute_weighted_sums(item_users, _build_item_users(history, recent_weights, items).T)
        matrices["recent_ridge"] = weights.addcmul_(ridge, weights.diagonal().clone())  # constrains the diagonal to 0
    return {name: _truncate_weights(weights, items, history.item_count) for name, weights in matrices.items()}


def _build_item_users(history: History, event_weights: Tensor, items: Tensor) -> SparseMatrix:
    """Return (len(items), rows) log amounts, with active users discounted."""
    is_kept = (history.later_counts + history.group_sizes <= _MAX_EVENTS_PER_ROW) & (event_weights > _MIN_WEIGHT)
    amounts = history.build_matrix(history.reduce_by_pair(event_weights * is_kept).log1p())
    row_scales = compute_safe_power(history.pairs.row_counts.clamp(max=_MAX_EVENTS_PER_ROW).float(), -0.25)
    return amounts.scale_entries(row_scales).T.select_rows(items)


def _truncate_weights(weights: Tensor, items: Tensor, item_count: int) -> SparseMatrix:
    """Return the off-diagonal `weights` of the largest magnitudes in each row, at the rows and columns `items`."""
    columns = weights.fill_diagonal_(0).abs().topk(min(_NEIGHBOUR_COUNT, len(items)), sorted=False).indices
    rows, values = items[:, None].expand_as(columns).flatten(), weights.gather(1, columns).flatten()
    matrix = SparseMatrix.from_coordinates(rows, items[columns.flatten()], values, (item_count, item_count))
    return matrix.filter_entries(matrix.values != 0)
