"""Each item's most similar items by attributes, in time linear in the size of the catalogue."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from recpipe.kernels.neighbours import find_largest_products
from recpipe.kernels.normalisation import compute_safe_power
from recpipe.kernels.sparse import SparseMatrix
from recpipe.models.sequence.matrices import truncate_rows

_MAX_ITEMS_PER_TOKEN = 300
_TIE_BREAK_SCALE = 0.01
_TOKEN_DAMPING = 2  # shrinks the mean popularity of a rare token


class ContentNeighbours(NamedTuple):
    established: SparseMatrix  # (items, items) cosines, to the items with events
    new: SparseMatrix  # the same, to the items without
    is_new: Tensor  # (items,) whether an item has tokens but no event
    priors: Tensor  # (items,) the popularity that an item's tokens predict, relative to a typical item's


def find_content_neighbours(vectors: SparseMatrix, item_counts: Tensor, neighbour_count: int) -> ContentNeighbours:
    """New items have neighbour lists of their own, so that established items cannot displace them."""
    is_new, priors = (item_counts == 0) & (vectors.row_counts > 0), _estimate_priors(vectors, item_counts)
    unit_vectors = vectors.scale_entries(compute_safe_power(vectors.compute_row_norms(), -1))
    established, new = (
        _find_nearest_items(unit_vectors, priorities, neighbour_count) for priorities in (item_counts, is_new * priors)
    )
    return ContentNeighbours(established, new, is_new, priors)


def _find_nearest_items(unit_vectors: SparseMatrix, priorities: Tensor, neighbour_count: int) -> SparseMatrix:
    """Return the cosines of each item's nearest items, among those with a positive priority.

    A token matches only its `_MAX_ITEMS_PER_TOKEN` items of the highest priority. Priority also breaks ties.
    """
    order = priorities.argsort(descending=True, stable=True)[: int((priorities > 0).sum())]
    tie_breaks = 1 - _TIE_BREAK_SCALE * (1 - (priorities[order] / priorities.max()).sqrt())
    postings = truncate_rows(unit_vectors.select_rows(order).scale_entries(tie_breaks).T, _MAX_ITEMS_PER_TOKEN)
    postings = replace(postings, columns=order[postings.columns], width=len(priorities))
    return find_largest_products(unit_vectors, postings, neighbour_count)


def _estimate_priors(vectors: SparseMatrix, item_counts: Tensor) -> Tensor:
    """Average, over an item's tokens, the centred log counts of the other items that have the token and events."""
    has_events, log_counts = (item_counts > 0).float(), item_counts.log1p()
    deviations = (log_counts - log_counts.sum() / has_events.sum().clamp(min=1)) * has_events
    other_sums, other_weights = (
        matrix.sum_columns()[matrix.columns] - matrix.values
        for matrix in (vectors.scale_entries(deviations), vectors.scale_entries(has_events))
    )
    token_means = replace(vectors, values=vectors.values * other_sums / (other_weights + _TOKEN_DAMPING))
    return torch.exp(token_means.sum_rows() * compute_safe_power(vectors.sum_rows(), -1))
