"""Builds and reshapes the sparse matrices of the candidate generators."""

from collections.abc import Sequence

import torch
from torch import Tensor

from recpipe.kernels.sparse import SparseMatrix


def build_identity(size: int, device: torch.device) -> SparseMatrix:
    indices = torch.arange(size, device=device)
    return SparseMatrix.from_coordinates(indices, indices, None, (size, size))


def pack_rows(columns: Tensor, values: Tensor, width: int) -> SparseMatrix:
    """Return the matrix whose row r has the non-zero `values[r]` at `columns[r]`."""
    is_entry = values != 0
    offsets = torch.cat([columns.new_zeros(1), is_entry.sum(1).cumsum(0)])
    return SparseMatrix(offsets, columns[is_entry], values[is_entry], width)


def stack_matrices(matrices: Sequence[SparseMatrix]) -> SparseMatrix:
    """Return the rows of `matrices`, one matrix after the other."""
    return SparseMatrix(
        torch.cat([matrices[0].offsets[:1], *(matrix.row_counts for matrix in matrices)]).cumsum(0),
        torch.cat([matrix.columns for matrix in matrices]),
        torch.cat([matrix.values for matrix in matrices]),
        max(matrix.width for matrix in matrices),
    )


def compute_row_positions(matrix: SparseMatrix) -> Tensor:
    """Return each entry's index within its row."""
    return torch.arange(len(matrix.columns), device=matrix.columns.device) - matrix.offsets[matrix.rows]


def truncate_rows(matrix: SparseMatrix, max_entries: int) -> SparseMatrix:
    """Return the first `max_entries` entries of each row."""
    return matrix.filter_entries(compute_row_positions(matrix) < max_entries)
