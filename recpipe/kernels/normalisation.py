"""Degree normalisation and adjacency matrices of the bipartite graph."""

import torch
from torch import Tensor

from recpipe.kernels.sparse import SparseMatrix


def compute_safe_power(degree: Tensor, exponent: float) -> Tensor:
    """Return `degree ** exponent`, or 0 where `degree` is not positive."""
    return torch.where(degree > 0, degree**exponent, 0.0)


def normalise_by_degree(
    matrix: SparseMatrix, damping: float = 0.0, column_damping: float | None = None
) -> SparseMatrix:
    """Divide each entry by sqrt((row degree + `damping`) * (column degree + `column_damping`)).

    `column_damping` defaults to `damping`.
    """
    column_degrees = matrix.sum_columns() + (damping if column_damping is None else column_damping)
    return matrix.scale_entries(
        compute_safe_power(matrix.sum_rows() + damping, -0.5), compute_safe_power(column_degrees, -0.5)
    )


def build_symmetric_adjacency(interactions: SparseMatrix, self_loops: bool = False) -> SparseMatrix:
    """Return the symmetric (U + I, U + I) adjacency matrix of the (U, I) `interactions`."""
    user_count, node_count = interactions.shape[0], sum(interactions.shape)
    users, items = interactions.rows, interactions.columns + user_count
    loops = torch.arange(node_count if self_loops else 0, device=users.device)
    rows, columns = torch.cat([users, items, loops]), torch.cat([items, users, loops])
    return SparseMatrix.from_coordinates(
        rows,
        columns,
        torch.cat([interactions.values, interactions.values, torch.ones_like(loops)]),
        (node_count, node_count),
    )


def build_normalised_adjacency(interactions: SparseMatrix, self_loops: bool = False) -> SparseMatrix:
    """Return D^-1/2 A D^-1/2, where A is the symmetric adjacency matrix of `interactions`."""
    matrix = build_symmetric_adjacency(interactions, self_loops)
    scale = compute_safe_power(matrix.sum_rows(), -0.5)
    return matrix.scale_entries(scale, scale)
