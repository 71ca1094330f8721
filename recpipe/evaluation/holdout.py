"""Held-out pairs in the dataset's indices. Ids that the dataset lacks have indices after its last."""

from dataclasses import dataclass

import torch
from torch import Tensor

from recpipe.core.dataset import Dataset
from recpipe.core.graph import Graph
from recpipe.kernels.sparse import SparseMatrix


@dataclass(frozen=True)
class Holdout:
    truth: SparseMatrix  # the target pairs that a list may hold
    seen: SparseMatrix | None  # the pairs that lists must exclude

    @classmethod
    def from_dataset(
        cls, dataset: Dataset, held_out: Graph, exclude_seen: bool, earlier: Graph | None = None
    ) -> "Holdout":
        """`earlier` has pairs that the user has seen and the model was not fitted on: at test, the valid rows."""
        targets = held_out.target_matrix
        if not exclude_seen:
            return cls(targets, None)
        parts = [graph.seen_matrix for graph in (dataset.graph, earlier) if graph is not None]
        users, items = torch.cat([part.rows for part in parts]), torch.cat([part.columns for part in parts])
        is_new = ~SparseMatrix.from_coordinates(users, items, None, held_out.shape).contains_pairs(
            targets.rows, targets.columns
        )
        is_rankable = items < dataset.item_count
        return cls(
            SparseMatrix.from_coordinates(targets.rows[is_new], targets.columns[is_new], None, held_out.shape),
            SparseMatrix.from_coordinates(
                users[is_rankable], items[is_rankable], None, (held_out.user_count, dataset.item_count)
            ),
        )

    def get_test_users(self) -> Tensor:
        """Return the users who have a relevant item."""
        return self.truth.row_counts.nonzero().squeeze(1)


def sample_rows(rows: Tensor, size: int) -> Tensor:
    """Return at most `size` of `rows`, in order. The seed is fixed, so that every model has the same sample."""
    indices = torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))[:size]
    return rows[indices.sort().values.to(rows.device)]
