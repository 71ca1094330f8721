"""Both ends of the graph's spectrum. The low-frequency end is a truncated SVD of the normalised matrix."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from recpipe.base.progress import track_steps
from recpipe.kernels.normalisation import normalise_by_degree
from recpipe.kernels.sparse import SparseMatrix, to_half

MAX_VECTOR_BYTES = 2**30  # limit for the user and item vectors together
_OVERSAMPLING = 32
_ITERATIONS = 4
_HIGH_FREQUENCY_ITERATIONS = 20
_POWER_ITERATIONS = 40
_PANEL_WIDTH = 64  # columns per sparse product, sized for the CPU cache
_EIGENVALUE_TOLERANCE = 1e-5  # an eigenvalue below this fraction of the largest is rounding error


@dataclass(frozen=True)
class Spectrum:
    users: Tensor  # (U, rank), orthonormal columns
    items: Tensor  # (I, rank), orthonormal columns
    values: Tensor  # (rank,) squared singular values, largest first
    damping: float

    @property
    def rank(self) -> int:
        return len(self.values)

    def get_embeddings(self, dim: int) -> Tensor:
        """Return (U + I, `dim`) unit rows from the leading singular vectors. An isolated node's row is zero."""
        vectors = torch.cat([self.users[:, :dim], self.items[:, :dim]])
        return normalize(pad(vectors, (0, dim - vectors.shape[1])))


def compute_spectrum(interactions: SparseMatrix, rank: int, damping: float = 0.0) -> Spectrum:
    """Compute a truncated SVD by randomised block iteration.

    `rank` is capped by `MAX_VECTOR_BYTES` and by the rank of the matrix. With `damping` 0, each small connected
    component or pendant path takes a leading eigenvector, which displaces those of the main component.
    """
    matrix = normalise_by_degree(interactions, damping)
    rank = max(1, min(rank, MAX_VECTOR_BYTES // (4 * sum(interactions.shape))))
    is_wide = interactions.shape[0] < interactions.shape[1]
    tall_matrix = matrix.T if is_wide else matrix  # iterate on the smaller dimension
    basis = torch.randn(
        tall_matrix.width, min(rank + _OVERSAMPLING, tall_matrix.width), device=interactions.values.device
    )
    for _ in track_steps(range(_ITERATIONS), "spectrum"):
        basis = _orthonormalise_columns(
            torch.cat([_multiply_by_gram_matrix(tall_matrix, panel) for panel in basis.split(_PANEL_WIDTH, 1)], 1)
        )
    basis = _orthonormalise_columns(
        basis * (tall_matrix.T.row_counts > 0)[:, None]
    )  # a second pass removes rounding error
    projection = tall_matrix @ basis
    values, rotation = _decompose_gram_matrix(projection)
    values, rotation = values[:rank], rotation[:, :rank]
    is_nonzero = values > _EIGENVALUE_TOLERANCE * values[0]
    values, rotation = values[is_nonzero], rotation[:, is_nonzero]
    right_vectors, left_vectors = basis @ rotation, projection @ (rotation / values.sqrt())
    return Spectrum(*((right_vectors, left_vectors) if is_wide else (left_vectors, right_vectors)), values, damping)


def estimate_largest_eigenvalue(matrix: SparseMatrix) -> float:
    """Return a lower bound on the largest eigenvalue of `matrix.T @ matrix`, by power iteration."""
    vector = matrix.sum_columns()[:, None]
    for _ in range(_POWER_ITERATIONS):
        vector = matrix.T @ (matrix @ normalize(vector, dim=0))
    return float(vector.norm())


def compute_high_frequency_vectors(
    matrix: SparseMatrix, smooth_vectors: Tensor, cutoff: float, count: int
) -> tuple[Tensor, Tensor]:
    """Return up to `count` orthonormal high-frequency vectors of `matrix @ matrix.T`, and their eigenvalues.

    The eigenvectors of the smallest eigenvalues are not unique, so these are random combinations of them, orthogonal to
    `smooth_vectors`. `cutoff` is the smallest eigenvalue of `smooth_vectors`.
    """
    is_connected = matrix.row_counts > 0
    count = min(count, int(is_connected.sum()) - smooth_vectors.shape[1])
    if count <= 0:
        return smooth_vectors[:, :0], smooth_vectors.new_zeros(0)
    block = torch.randn(len(smooth_vectors), count, device=smooth_vectors.device) * is_connected[:, None]
    for _ in range(_HIGH_FREQUENCY_ITERATIONS):
        block = block - matrix @ (matrix.T @ block) / cutoff
        block = _orthonormalise_columns(block - smooth_vectors @ (smooth_vectors.T @ block))
    block = _orthonormalise_columns(block - smooth_vectors @ (smooth_vectors.T @ block))
    values, rotation = _decompose_gram_matrix(matrix.T @ block)
    return block @ rotation, values.clamp(min=0)


def _orthonormalise_columns(block: Tensor) -> Tensor:
    """Return an orthonormal basis of the columns, from their Gram matrix. Linearly dependent columns are dropped."""
    values, rotation = _decompose_gram_matrix(block)
    is_nonzero = values > 1e-6 * values[:1]
    return block @ (rotation[:, is_nonzero] / values[is_nonzero].sqrt())


def _decompose_gram_matrix(block: Tensor) -> tuple[Tensor, Tensor]:
    """Return the eigenvalues, largest first, and the eigenvectors of `block.T @ block`."""
    values, vectors = torch.linalg.eigh((block.T @ block).double())
    return values.flip(0).float(), vectors.flip(1).float()


def _multiply_by_gram_matrix(matrix: SparseMatrix, panel: Tensor) -> Tensor:
    half, factor = to_half(panel)
    return matrix.T.multiply_dense(matrix @ half, scale=factor)
