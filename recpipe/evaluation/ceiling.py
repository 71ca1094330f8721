"""The upper bound of a reranker's recall."""

from torch import Tensor

from recpipe.evaluation.intervals import Estimate, bootstrap_ratios
from recpipe.evaluation.lists import find_hits
from recpipe.kernels.sparse import SparseMatrix


def compute_recall_ceiling(candidates: Tensor, users: Tensor, truth: SparseMatrix) -> dict[str, Estimate]:
    """Return the mean share of a user's `truth` that is among their `candidates`."""
    hit_counts, relevant_counts = find_hits(candidates, users, truth).sum(1), truth.row_counts[users]
    return bootstrap_ratios({"recall_ceiling": (hit_counts / relevant_counts, relevant_counts > 0)})
