"""The compiled loop of `pair_counts.py`."""

import numpy as np

from recpipe.kernels.jit import Array, compile_kernel
from recpipe.kernels.neighbour_loops import Csr, replace_heap_root

# Per event: its item, position and weight, and the start and end of its row.
Sequences = tuple[Array, Array, Array, Array, Array]


@compile_kernel
def fill_top_counts(
    item_events: Csr,
    sequences: Sequences,
    distance_weights: Array,
    column_scales: Array,
    scratch: tuple[Array, Array],
    top_items: Array,
    top_counts: Array,
) -> None:
    """Fill each row of `top_counts`, initially 0, with the row's largest counts times `column_scales`, unsorted.

    A row of `item_events` lists the events of a source item. `distance_weights` is (2, distances): the weight of a
    later and of an earlier event, by twice its distance. `scratch` must be zeros.
    """
    offsets, source_events, source_weights = item_events
    items, positions, weights, row_starts, row_ends = sequences
    counts, touched = scratch
    for row in range(len(top_counts)):
        touched_count = 0
        for entry in range(offsets[row], offsets[row + 1]):
            event = np.int64(source_events[entry])
            source_item, source_weight = items[event], source_weights[entry]
            if source_weight == 0:
                continue
            for side in range(2):
                step = 1 - 2 * side
                for other in range(event + step, row_starts[event] - 1 if side else row_ends[event], step):
                    distance = abs(positions[other] - positions[event])
                    if distance >= distance_weights.shape[1] or distance_weights[side, distance] == 0:
                        break
                    item, weight = items[other], source_weight * weights[other] * distance_weights[side, distance]
                    if item != source_item and weight > 0:
                        touched[touched_count] = item
                        touched_count += counts[item] == 0
                        counts[item] += weight
        heap_counts, heap_items = top_counts[row], top_items[row]
        for index in range(touched_count):
            item = touched[index]
            count, counts[item] = counts[item] * column_scales[item], 0
            if touched_count <= len(heap_counts):
                heap_counts[index], heap_items[index] = count, item
            elif count > heap_counts[0]:
                replace_heap_root(heap_counts, heap_items, len(heap_counts), count, item)
