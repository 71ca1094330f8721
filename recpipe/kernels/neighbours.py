"""Nearest neighbours and sparse products, without materialising all pairs. Ties go to the lower index.

The loops run on the CPU. They are imported on first use, because importing numba is slow.
"""

from __future__ import annotations

from collections.abc import Callable
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from recpipe.kernels.normalisation import compute_safe_power
from recpipe.kernels.sparse import SparseMatrix
from recpipe.kernels.threads import run_batches

if TYPE_CHECKING:
    from recpipe.kernels.jit import Array
    from recpipe.kernels.neighbour_loops import Csr

_MIN_BLOCK_ROWS, _MAX_BLOCK_COUNT = 1024, 256  # each block allocates scratch arrays of the matrix's width
_ZERO_TOLERANCE = 1e-6
_CELL_BLOCK = 2**14


class DenseAddend(NamedTuple):
    """A dense term `rows @ columns.T` that is added to a non-negative sparse product."""

    rows: Tensor  # (N, D)
    columns: Tensor  # (M, D)
    # (N, K) each row's top K columns by inner product, or -1. No other column can enter the top K without a sparse
    # entry.
    top_columns: Tensor


def find_nearest_rows(matrix: SparseMatrix, size: int) -> SparseMatrix:
    """Return each row's `size` nearest other rows by cosine, nearest first. Cosines <= 0 are dropped."""
    unit = matrix.scale_entries(compute_safe_power(matrix.compute_row_norms(), -1))
    return find_largest_products(unit, unit.T, size)


def find_largest_products(left: SparseMatrix, right: SparseMatrix, size: int) -> SparseMatrix:
    """Return each row's `size` largest positive off-diagonal entries of the square `left @ right`, largest first."""
    rows = torch.arange(right.width, device=left.values.device)
    diagonal = SparseMatrix.from_coordinates(rows, rows, None, (len(rows), len(rows)))
    columns, values = find_top_product_entries(left, right, min(size, len(rows)), rows >= 0, diagonal)
    is_positive = values > _ZERO_TOLERANCE
    return SparseMatrix(
        torch.cat([rows.new_zeros(1), is_positive.sum(1).cumsum(0)]),
        columns[is_positive],
        values[is_positive],
        len(rows),
    )


def find_top_product_entries(
    left: SparseMatrix,
    right: SparseMatrix,
    k: int,
    allowed: Tensor,
    excluded: SparseMatrix,
    addend: DenseAddend | None = None,
    row_norm: float = 0.0,
    shrinkage: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Return the columns and values of each row's `k` largest entries of `left @ right`, padded with -inf.

    The cost is proportional to the product's non-zero count, not its width. A non-zero `row_norm` scales each row of
    the product to that norm. With `shrinkage`, the values are cosines weighted by their support: see
    `_import_loops().fill_top_products`.
    """
    row_count, width = left.shape[0], right.width
    addend = addend or DenseAddend(
        torch.empty(row_count, 0), torch.empty(width, 0), torch.empty(row_count, 0, dtype=torch.long)
    )
    row_vectors, column_vectors, candidates, allowed_mask = (
        tensor.cpu().contiguous().numpy() for tensor in (*addend, allowed)
    )
    (offsets, *entries), right_arrays, (excluded_offsets, excluded_columns, _) = (
        get_csr_arrays(left),
        get_csr_arrays(right),
        get_csr_arrays(excluded),
    )
    columns, values = np.zeros((row_count, k), np.int64), np.full((row_count, k), -np.inf, np.float32)
    block_size = max(_MIN_BLOCK_ROWS, row_count // _MAX_BLOCK_COUNT)

    def fill_block(start: int) -> None:
        rows, offset_slice = slice(start, start + block_size), slice(start, start + block_size + 1)
        scratch = np.zeros(width), np.zeros(width, np.int32), np.zeros(width + 1, np.int64)
        dense_term, filters = (
            (row_vectors[rows], column_vectors, candidates[rows]),
            (allowed_mask, excluded_offsets[offset_slice], excluded_columns),
        )
        left_arrays = offsets[offset_slice], entries[0], entries[1]
        _import_loops().fill_top_products(
            left_arrays,
            right_arrays,
            float(row_norm),
            shrinkage,
            dense_term,
            filters,
            scratch,
            columns[rows],
            values[rows],
        )

    run_batches(fill_block, range(0, row_count, block_size), "neighbours")
    return torch.from_numpy(columns).to(allowed.device), torch.from_numpy(values).to(allowed.device)


def compute_product_at(
    left: SparseMatrix, right: SparseMatrix, rows: Tensor, columns: Tensor, row_norm: float = 0.0
) -> Tensor:
    """Return the entries (`rows`, `columns`) of `left @ right`. A non-zero `row_norm` scales each row to that norm."""
    return _map_entries(
        _import_loops().compute_product_entries,
        rows,
        columns,
        get_csr_arrays(left),
        get_csr_arrays(right),
        right.width,
        float(row_norm),
    )


def compute_weighted_sums(weights: SparseMatrix, matrix: SparseMatrix) -> Tensor:
    """Return the dense `weights @ matrix`. Call it on a block of rows, to bound memory."""
    return _aggregate_dense(weights, matrix, weights.width, average=False)


def compute_weighted_means(neighbours: SparseMatrix, matrix: SparseMatrix, k: int) -> Tensor:
    """Return, for each row and column, the weighted mean over the row's first `k` neighbours with an entry, or 0."""
    return _aggregate_dense(neighbours, matrix, k, average=True)


def compute_weighted_means_at(
    neighbours: SparseMatrix, matrix: SparseMatrix, rows: Tensor, columns: Tensor, k: int
) -> Tensor:
    """Return `compute_weighted_means` at (`rows`, `columns`) only, at a cost independent of the matrix's size."""
    return _map_entries(
        _import_loops().compute_mean_entries, rows, columns, get_csr_arrays(neighbours), get_csr_arrays(matrix), k
    )


def compute_nearest_means(matrix: SparseMatrix, rows: Tensor, columns: Tensor, k: int) -> Tensor:
    """Return, for each (row, column), the column's mean over the `k` nearest rows; NaN if no row is comparable.

    The distance between two rows is their mean squared difference over shared columns.
    """
    return _map_entries(
        _import_loops().compute_neighbour_means, rows, columns, get_csr_arrays(matrix), get_csr_arrays(matrix.T), k
    )


def _map_entries(kernel: Callable[..., Array], rows: Tensor, columns: Tensor, *kernel_arguments: object) -> Tensor:
    """Call `kernel` on blocks of (row, column) pairs sorted by row, so that it processes each row once."""
    order = rows.argsort(stable=True).cpu().numpy()
    sorted_rows, sorted_columns = (tensor.cpu().numpy()[order] for tensor in (rows, columns))
    values = np.empty(len(rows), np.float32)

    def fill_block(start: int) -> None:
        block = slice(start, start + _CELL_BLOCK)
        values[order[block]] = kernel(sorted_rows[block], sorted_columns[block], *kernel_arguments)

    run_batches(fill_block, range(0, len(rows), _CELL_BLOCK), "neighbours")
    return torch.from_numpy(values).to(rows.device)


def _aggregate_dense(weights: SparseMatrix, matrix: SparseMatrix, max_terms: int, average: bool) -> Tensor:
    totals = _import_loops().aggregate_rows(
        get_csr_arrays(weights), get_csr_arrays(matrix), matrix.width, max_terms, average
    )
    return torch.from_numpy(totals).to(matrix.values.device)


def get_csr_arrays(matrix: SparseMatrix) -> Csr:
    # With unsigned indices, numba omits its negative-index check.
    offsets, columns = (part.cpu().numpy().view("uint64") for part in (matrix.offsets, matrix.columns))
    return offsets, columns, matrix.values.cpu().numpy()


def _import_loops() -> ModuleType:
    from recpipe.kernels import neighbour_loops

    return neighbour_loops
