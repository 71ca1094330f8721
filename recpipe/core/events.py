"""Event sequences in CSR layout: one row per user, each in time order."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from recpipe.kernels.sparse import SparseMatrix

NO_TIMESTAMP = torch.iinfo(torch.int64).min  # sorts before every real timestamp
NO_TYPE = -1
NO_ORDER = -1
_COLUMNS = ("items", "timestamps", "amounts", "ratings", "types", "is_positive", "is_target", "orders", "prices")


@dataclass(frozen=True)
class Events:
    """The events of row `r` are at `offsets[r]:offsets[r + 1]` of every other tensor, oldest first.

    Events with equal timestamps are in input order, unless `is_sequence` is false.
    """

    offsets: Tensor  # (rows + 1,)
    items: Tensor
    timestamps: Tensor  # microseconds since 1970 in UTC, or NO_TIMESTAMP
    amounts: Tensor  # the log's weight, 1 by default; negative for a negative event
    ratings: Tensor  # NaN where there is none
    types: Tensor  # indices into `type_names`, or NO_TYPE
    is_positive: Tensor  # False for a negative event, and for a rating below the like threshold
    is_target: Tensor  # True for a positive event of a target type, such as a purchase
    orders: Tensor  # equal for the events of one order, or NO_ORDER. The values have no other meaning
    prices: Tensor  # per unit, NaN where there is none
    type_names: tuple[str, ...] = ()
    is_sequence: bool = True  # False without timestamps, except under leave-last-out: the order is then arbitrary

    @classmethod
    def from_matrix(cls, matrix: SparseMatrix, timestamp: int | None, type_names: tuple[str, ...] = ()) -> Events:
        """Return one target event at `timestamp` per entry of `matrix`, in the order of the entries."""
        items = matrix.columns
        return cls(
            offsets=matrix.offsets,
            items=items,
            timestamps=torch.full_like(items, NO_TIMESTAMP if timestamp is None else timestamp),
            amounts=matrix.values,
            ratings=torch.full_like(matrix.values, torch.nan),
            types=torch.full_like(items, NO_TYPE),
            is_positive=torch.ones_like(items, dtype=torch.bool),
            is_target=torch.ones_like(items, dtype=torch.bool),
            orders=torch.full_like(items, NO_ORDER),
            prices=torch.full_like(matrix.values, torch.nan),
            type_names=type_names,
        )

    def __len__(self) -> int:
        return len(self.items)

    @property
    def rows(self) -> Tensor:
        """The row of each event."""
        return self._indices.rows

    @property
    def positions(self) -> Tensor:
        """The number of events that precede each event in its row."""
        return self._indices.values - self.offsets[self.rows]

    @property
    def later_counts(self) -> Tensor:
        """The number of events that follow each event in its row: 0 for the latest."""
        return self.offsets[self.rows + 1] - 1 - self._indices.values

    def select_rows(self, rows: Tensor) -> Events:
        return self._gather_events(self._indices.select_rows(rows))

    def filter_events(self, mask: Tensor) -> Events:
        """Return the events for which `mask` is true, in the same rows."""
        return self._gather_events(self._indices.filter_entries(mask))

    @cached_property
    def _indices(self) -> SparseMatrix:
        """A matrix with this layout whose values are the events' indices. Its width is not used."""
        return SparseMatrix(self.offsets, self.items, torch.arange(len(self), device=self.items.device), 0)

    def _gather_events(self, indices: SparseMatrix) -> Events:
        columns = {name: getattr(self, name).index_select(0, indices.values) for name in _COLUMNS}
        return replace(self, offsets=indices.offsets, **columns)
