"""The BPR loss and GDE's adaptive variant, on sampled (user, positive item, negative item) triples."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import softplus

from recpipe.kernels.normalisation import compute_safe_power
from recpipe.kernels.sparse import SparseMatrix

_MAX_NEGATIVE_PROBABILITY = 0.99


def compute_pairwise_loss(positive: Tensor, negative: Tensor, adaptive: bool = False) -> Tensor:
    if adaptive:
        negative = negative * compute_hardness_weight(negative.detach())
    return softplus(negative - positive).mean()


def compute_hardness_weight(negative: Tensor) -> Tensor:
    """Return the adaptive loss's weight: from 1 for a low-scoring negative to 3 for a high-scoring one."""
    return 1 - torch.log10(1 - negative.sigmoid().clamp(max=_MAX_NEGATIVE_PROBABILITY))


class TripleSampler:
    """Samples triples. Negatives are uniform over the user's non-positive items.

    There is no rejection sampling, so the time is bounded for any matrix.
    """

    def __init__(self, positive_matrix: SparseMatrix, user_balance: float) -> None:
        self.positive_matrix = positive_matrix
        self.negative_counts = positive_matrix.width - positive_matrix.row_counts
        self.users_without_negatives = int((self.negative_counts == 0).sum())
        edge_weights = positive_matrix.scale_entries(
            compute_safe_power(positive_matrix.sum_rows(), -user_balance) * (self.negative_counts > 0)
        ).values
        self.cumulative_weights = edge_weights.double().cumsum(0)
        self.has_triples = bool(self.cumulative_weights[-1] > 0)

    def iterate_batches(self, batch_size: int, triple_count: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        for start in range(0, triple_count if self.has_triples else 0, batch_size):
            yield self.sample_triples(min(batch_size, triple_count - start))

    def sample_triples(self, triple_count: int) -> tuple[Tensor, Tensor, Tensor]:
        uniform = torch.rand(2, triple_count, dtype=torch.double, device=self.negative_counts.device)
        # Stratified sampling, one edge per stratum, reduces variance and sorts the indices of the lookups below.
        strata = (torch.arange(triple_count, device=uniform.device) + uniform[0]) / triple_count
        edges = torch.searchsorted(
            self.cumulative_weights, strata * self.cumulative_weights[-1] * (1 - 1e-12), right=True
        )
        users = self.positive_matrix.rows[edges]
        return (
            users,
            self.positive_matrix.columns[edges],
            self.positive_matrix.find_nth_absent(users, (uniform[1] * self.negative_counts[users]).long()),
        )
