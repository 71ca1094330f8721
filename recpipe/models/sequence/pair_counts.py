"""Counts how often two items occur near each other in a row, in time linear in the number of events."""

import numpy as np
import torch
from torch import Tensor

from recpipe.kernels.neighbours import get_csr_arrays
from recpipe.kernels.sparse import SparseMatrix
from recpipe.kernels.threads import run_batches
from recpipe.models.sequence.history import History
from recpipe.models.sequence.loops import fill_top_counts
from recpipe.models.sequence.matrices import pack_rows

_BLOCK_ITEMS = 512
_SIMULTANEOUS_WEIGHT = 0.3


def count_nearby_items(
    history: History,
    event_weights: Tensor,
    max_distance: int,
    distance_power: float,
    backward_weight: float,
    column_scales: Tensor,
) -> SparseMatrix:
    """Return (items, items): the largest entries of each row of the counts times `column_scales`.

    Entry (a, b) sums distance ** -`distance_power` over the events of b that are at most `max_distance` positions
    after an event of a, and `backward_weight` times that over those before it. Simultaneous events count in both
    directions, unless there are more than 2 × `max_distance` of them.
    """
    events, item_count = history.events, history.item_count
    event_weights = event_weights * (history.group_sizes <= 2 * max_distance)
    distances = (np.arange(2 * max_distance + 1, dtype=np.float32) / 2).clip(min=1)
    distance_weights = np.outer([1, backward_weight], distances**-distance_power).astype(np.float32)
    distance_weights[:, 0] = _SIMULTANEOUS_WEIGHT  # simultaneous events have no direction
    event_indices = torch.arange(len(events), device=events.items.device)
    item_events = SparseMatrix.from_coordinates(events.items, event_indices, event_weights, (item_count, len(events)))
    offsets, *entries = get_csr_arrays(item_events)
    items, positions, weights, row_starts, row_ends, scales = (
        tensor.cpu().numpy()
        for tensor in (
            events.items.int(),
            (2 * history.positions).int(),
            event_weights,
            events.offsets[events.rows],
            events.offsets[events.rows + 1],
            column_scales,
        )
    )
    shape = item_count, _choose_neighbour_count(item_count)
    top_items, top_counts = np.zeros(shape, np.int64), np.zeros(shape, np.float32)

    def fill_block(start: int) -> None:
        block = slice(start, start + _BLOCK_ITEMS)
        fill_top_counts(
            (offsets[start : start + _BLOCK_ITEMS + 1], entries[0], entries[1]),
            (items, positions, weights, row_starts, row_ends),
            distance_weights,
            scales,
            (np.zeros(item_count, np.float32), np.zeros(item_count + 1, np.int64)),
            top_items[block],
            top_counts[block],
        )

    run_batches(fill_block, range(0, item_count, _BLOCK_ITEMS), "transitions")
    columns, values = (torch.from_numpy(array).to(events.items.device) for array in (top_items, top_counts))
    return pack_rows(columns, values, item_count)


def _choose_neighbour_count(item_count: int) -> int:
    """Return the row length of an item-item matrix: longer in a small catalogue, whose rows are denser."""
    return min(max(1_500_000 // item_count, 40), 400, item_count)
