"""Compiled loops of `neighbours.py`. A matrix is passed as its CSR arrays: (offsets, columns, values)."""

from typing import Any

import numpy as np

from recpipe.kernels.jit import Array, compile_kernel, compute_dot_product

Csr = tuple[Array, Array, Array]
DenseTerm = tuple[Array, Array, Array]  # row vectors, column vectors, and each row's candidate columns
# Mask of allowed columns, and CSR offsets and columns of each row's exclusions.
ColumnFilters = tuple[Array, Array, Array]

_MIN_SUPPORT = 1e-3  # support of a pair with at most one shared column


@compile_kernel
def _accumulate_overlaps(
    row: int, matrix: Csr, transposed: Csr, use_differences: bool, sums: Array, shared_counts: Array, touched: Array
) -> int:
    """Compare `row` with every row that shares a column with it. Write those rows to `touched` and return their count.

    Adds the products over shared columns (squared differences if `use_differences`) to `sums`, and the number of shared
    columns to `shared_counts`.
    """
    offsets, columns, values = matrix
    transposed_offsets, other_rows, other_values = transposed
    transposed_ends, touched_count = transposed_offsets[1:], 0
    for entry in range(offsets[row], offsets[row + 1]):
        value, column = values[entry], columns[entry]
        for position in range(transposed_offsets[column], transposed_ends[column]):
            other, other_value = other_rows[position], other_values[position]
            touched[touched_count] = other
            touched_count += shared_counts[other] == 0
            shared_counts[other] += 1
            sums[other] += (value - other_value) ** 2 if use_differences else value * other_value
    return touched_count


@compile_kernel
def _compute_row_scale(row_norm: float, sums: Array, touched: Array, touched_count: int) -> float:
    """Return the factor that scales the `touched` entries of `sums` to `row_norm`, or 1 if either norm is 0."""
    squared_norm = 0.0
    for position in range(touched_count if row_norm else 0):
        squared_norm += sums[touched[position]] ** 2
    return row_norm / squared_norm**0.5 if squared_norm else 1.0


@compile_kernel
def replace_heap_root(heap_values: Array, heap_indices: Array, size: int, value: float, index: int) -> None:
    """Replace the root of a min-heap with (`value`, `index`). Among equal values, the highest index is at the root."""
    parent, child = 0, 1
    while child < size:
        if child + 1 < size and (heap_values[child + 1], -heap_indices[child + 1]) < (
            heap_values[child],
            -heap_indices[child],
        ):
            child += 1
        if (value, -index) < (heap_values[child], -heap_indices[child]):
            break
        heap_values[parent], heap_indices[parent] = heap_values[child], heap_indices[child]
        parent, child = child, 2 * child + 1
    heap_values[parent], heap_indices[parent] = value, index


@compile_kernel
def fill_top_products(
    left: Csr,
    right: Csr,
    row_norm: float,
    shrinkage: float,
    dense_term: DenseTerm,
    filters: ColumnFilters,
    scratch: Csr,
    top_indices: Array,
    top_values: Array,
) -> None:
    """Fill each row of `top_values`, initially -inf, with its largest allowed scores in descending order.

    A score is an entry of `left @ right`, with the row scaled to `row_norm` unless that is 0, plus an inner product.
    Only the non-zero columns of the sparse product and the candidate columns are ranked. `scratch` must be zeros. The
    caller allocates every array, because allocation here would add seconds of compile time.

    If `shrinkage` is not 0, a score is a cosine: the inner product if there are vectors, else the sparse entry. It is
    multiplied by support / (support + `shrinkage`), where support is the entry's number of terms minus 1.
    """
    (row_vectors, column_vectors, candidates), (allowed, offsets, excluded) = dense_term, filters
    sums, shared_counts, touched = scratch
    size = top_values.shape[1]
    for row in range(len(top_values)):
        touched_count = _accumulate_overlaps(row, left, right, False, sums, shared_counts, touched)
        scale = _compute_row_scale(row_norm, sums, touched, touched_count)
        for column in candidates[row]:
            if column >= 0 and not shared_counts[column]:
                touched[touched_count], shared_counts[column] = column, 1
                touched_count += 1
        for position in range(offsets[row], offsets[row + 1]):
            shared_counts[excluded[position]] = 0
        heap_indices, heap_values, vector = top_indices[row], top_values[row], row_vectors[row]
        for position in range(touched_count):
            column = touched[position]
            if shared_counts[column] and allowed[column]:
                score: Any = np.float32(scale * sums[column])
                if shrinkage:
                    support = max(shared_counts[column] - 1, _MIN_SUPPORT)
                    factor = support / (support + shrinkage)
                    if len(vector):  # a cosine is at most 1, so most inner products can be skipped
                        score = (
                            compute_dot_product(vector, column_vectors[column]) if factor >= heap_values[0] else -np.inf
                        )
                    score = np.float32(factor * score)
                elif len(vector):
                    score += compute_dot_product(vector, column_vectors[column])
                if score > heap_values[0] or (score == heap_values[0] and column < heap_indices[0]):
                    replace_heap_root(heap_values, heap_indices, size, score, column)
            sums[column], shared_counts[column] = 0, 0
        for end in range(size - 1, 0, -1):
            last_value, column = heap_values[end], heap_indices[end]
            heap_values[end], heap_indices[end] = heap_values[0], heap_indices[0]
            replace_heap_root(heap_values, heap_indices, end, last_value, column)


@compile_kernel
def compute_product_entries(rows: Array, columns: Array, left: Csr, right: Csr, width: int, row_norm: float) -> Array:
    """Return the entries (`rows`, `columns`) of `left @ right`, with rows scaled as in `fill_top_products`."""
    sums, shared_counts, touched = np.zeros(width), np.zeros(width, np.int32), np.zeros(width + 1, np.int64)
    products, touched_count, scale = np.zeros(len(rows), np.float32), 0, 1.0
    for pair, row in enumerate(rows):
        if pair == 0 or row != rows[pair - 1]:
            for other in touched[:touched_count]:
                sums[other], shared_counts[other] = 0, 0
            touched_count = _accumulate_overlaps(row, left, right, False, sums, shared_counts, touched)
            scale = _compute_row_scale(row_norm, sums, touched, touched_count)
        products[pair] = scale * sums[columns[pair]]
    return products


@compile_kernel
def aggregate_rows(weight_matrix: Csr, matrix: Csr, width: int, max_terms: int, average: bool) -> Array:
    """Return the dense `weight_matrix @ matrix`, using each entry's first `max_terms` terms.

    With `average`, each entry is divided by the sum of its weights.
    """
    offsets, neighbours, weights = weight_matrix
    starts, columns, values = matrix
    ends = starts[1:]
    totals = np.zeros((len(offsets) - 1, width), np.float32)
    weight_sum, term_count = np.zeros(width, np.float32), np.zeros(width, np.int32)
    for row, total in enumerate(totals):
        weight_sum[:], term_count[:] = 0, 0
        for entry in range(offsets[row], offsets[row + 1]):
            for position in range(starts[neighbours[entry]], ends[neighbours[entry]]):
                column = columns[position]
                weight = weights[entry] * np.float32(term_count[column] < max_terms)
                term_count[column] += 1
                weight_sum[column] += weight
                total[column] += weight * values[position]
        if average:
            for column in range(width):
                total[column] /= max(weight_sum[column], np.float32(1e-30))
    return totals


@compile_kernel
def compute_mean_entries(rows: Array, columns: Array, weight_matrix: Csr, matrix: Csr, max_terms: int) -> Array:
    """Return `aggregate_rows`' weighted means at (`rows`, `columns`). Each row of `matrix` must have sorted columns."""
    offsets, neighbours, weights = weight_matrix
    starts, matrix_columns, values = matrix
    ends, means = starts[1:], np.zeros(len(rows), np.float32)
    for pair, column in enumerate(columns):
        total, weight_sum, term_count = 0.0, 1e-30, 0
        for entry in range(offsets[rows[pair]], offsets[rows[pair] + 1]):
            low, end = np.int64(starts[neighbours[entry]]), np.int64(ends[neighbours[entry]])
            size = end - low
            while size > 1:
                low += (size >> 1) * (matrix_columns[low + (size >> 1)] <= column)
                size -= size >> 1
            if size and matrix_columns[low] == column:
                total, weight_sum, term_count = (
                    total + weights[entry] * values[low],
                    weight_sum + weights[entry],
                    term_count + 1,
                )
                if term_count == max_terms:
                    break
        means[pair] = total / weight_sum
    return means


@compile_kernel
def compute_neighbour_means(rows: Array, columns: Array, matrix: Csr, transposed: Csr, k: int) -> Array:
    """Return, for each (row, column), the column's mean over the `k` nearest rows; NaN if no row is comparable."""
    row_count = len(matrix[0]) - 1
    starts, other_rows, values = transposed
    sums, shared_counts, touched = np.zeros(row_count), np.zeros(row_count, np.int32), np.empty(row_count + 1, np.int64)
    distance, nearest_distances, neighbour_values = np.full(row_count, np.inf), np.empty(k), np.empty(k)
    means = np.full(len(rows), np.nan, np.float32)
    touched_count = 0
    for pair, row in enumerate(rows):
        if pair == 0 or row != rows[pair - 1]:
            distance[touched[:touched_count]] = np.inf
            touched_count = _accumulate_overlaps(row, matrix, transposed, True, sums, shared_counts, touched)
            for other in touched[:touched_count]:
                distance[other], sums[other], shared_counts[other] = sums[other] / shared_counts[other], 0, 0
        neighbour_count, max_distance = 0, np.inf
        for position in range(starts[columns[pair]], starts[columns[pair] + 1]):
            row_distance = distance[other_rows[position]]
            if row_distance < max_distance:
                neighbour_count = min(neighbour_count + 1, k)
                slot = neighbour_count - 1
                while slot > 0 and nearest_distances[slot - 1] > row_distance:
                    nearest_distances[slot], neighbour_values[slot] = (
                        nearest_distances[slot - 1],
                        neighbour_values[slot - 1],
                    )
                    slot -= 1
                nearest_distances[slot], neighbour_values[slot] = row_distance, values[position]
                if neighbour_count == k:
                    max_distance = nearest_distances[k - 1]
        if neighbour_count:
            means[pair] = neighbour_values[:neighbour_count].sum() / neighbour_count
    return means
