"""The average of a rating model's predictions over the epochs of its training."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from recpipe.core.graph import Graph, Ratings
from recpipe.core.query import Query
from recpipe.evaluation.ratings import compute_rmse
from recpipe.models.bias.model import BiasedFactorScorer
from recpipe.training.settings import TrainingSettings

_MEMORY_BYTES = 2**30
_MIN_SNAPSHOTS, _MAX_SNAPSHOTS = 10, 30  # snapshots in a full schedule
_MAX_INTERVAL = 20  # `train_network` validates at least this often, and needs a snapshot
_BURN_IN = 0.2  # share of the earliest snapshots that is discarded


class SnapshotEnsemble:
    def __init__(self, graph: Graph, held_out: Ratings | None, settings: TrainingSettings) -> None:
        capacity = _MEMORY_BYTES // (4 * sum(graph.shape) * settings.dim)
        self.interval = min(
            max(settings.epochs // min(max(capacity, _MIN_SNAPSHOTS), _MAX_SNAPSHOTS), 1), _MAX_INTERVAL
        )
        self.graph, self.held_out = graph, held_out
        self.snapshots: list[BiasedFactorScorer] = []
        self.predictions: list[Tensor] = []

    def is_snapshot_due(self, epoch: int) -> bool:
        return epoch % self.interval == 0

    def add_snapshot(self, snapshot: BiasedFactorScorer) -> None:
        self.snapshots.append(snapshot)
        if held_out := self.held_out:
            # Indices beyond the graph map to the row for unknown ids.
            users, items = (
                held_out.users.clamp(max=self.graph.user_count),
                held_out.items.clamp(max=self.graph.item_count),
            )
            self.predictions.append(snapshot.score_pairs(Query.from_indices(users), items))

    def compute_rmse(self) -> float:
        """Return the held-out RMSE of the current average."""
        assert self.held_out
        return compute_rmse(
            _average_tensors(_drop_burn_in(self.predictions)).clamp(*self.graph.rated.values.aminmax()),
            self.held_out.values,
        )

    def average_snapshots(self, epochs: int) -> BiasedFactorScorer:
        """Return the average of the snapshots from the first `epochs` epochs."""
        snapshots = _drop_burn_in(self.snapshots[: epochs // self.interval])
        # A sum of inner products is the inner product of the concatenated vectors.
        concatenated = replace(
            snapshots[0],
            user_biases=_average_tensors([snapshot.user_biases for snapshot in snapshots]),
            item_biases=_average_tensors([snapshot.item_biases for snapshot in snapshots]),
            user_vectors=torch.cat([snapshot.user_vectors for snapshot in snapshots], 1).div_(len(snapshots)),
            item_vectors=torch.cat([snapshot.item_vectors for snapshot in snapshots], 1),
        )
        return reduce_rank(concatenated, 2 * snapshots[0].user_vectors.shape[1])


def reduce_rank(scorer: BiasedFactorScorer, rank: int) -> BiasedFactorScorer:
    """Approximate `scorer` at `rank` by a randomised SVD that never forms the users × items matrix."""
    users, items = scorer.user_vectors, scorer.item_vectors
    sketch = users.T @ (users @ (items.T @ torch.randn(len(items), rank, device=items.device)))
    basis = torch.linalg.qr(items @ sketch).Q
    left, values, right = torch.linalg.svd(users @ (items.T @ basis), full_matrices=False)
    return replace(scorer, user_vectors=left * values.sqrt(), item_vectors=basis @ right.T * values.sqrt())


def _drop_burn_in[T](series: Sequence[T]) -> Sequence[T]:
    return series[int(_BURN_IN * len(series)) :]


def _average_tensors(tensors: Sequence[Tensor]) -> Tensor:
    return torch.stack(list(tensors)).mean(0)
