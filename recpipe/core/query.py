"""The input of a scorer: a batch of users or visitors, with their histories."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

from torch import Tensor

from recpipe.core.events import Events
from recpipe.kernels.sparse import SparseMatrix

VISITOR = -1  # the user index of someone whom the model was not fitted on
NO_ITEM = -1  # pads a short list of items; never leaves the library


@dataclass(frozen=True)
class Histories:
    """The table that queries select their rows from. All three fields have the same rows."""

    positive_matrix: SparseMatrix
    events: Events | None = None
    context_items: SparseMatrix | None = None


@dataclass(frozen=True)
class Query:
    """A batch of B rows. A history is copied only when a scorer reads it, so selecting rows is cheap."""

    user_indices: Tensor  # (B,), VISITOR for a visitor
    rows: Tensor  # (B,) rows of `histories`; for the users of a dataset they equal `user_indices`
    histories: Histories
    timestamp: int | None = None  # the time of the request, in microseconds since 1970, if the events have times

    @classmethod
    def from_indices(cls, indices: Tensor) -> Query:
        """Return a query without histories, for a scorer that only looks up `user_indices`."""
        no_entries = indices[:0]
        return cls(indices, indices, Histories(SparseMatrix(indices.new_zeros(1), no_entries, no_entries.float(), 0)))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, selection: Tensor | slice) -> Query:
        return Query(self.user_indices[selection], self.rows[selection], self.histories, self.timestamp)

    @cached_property
    def history(self) -> SparseMatrix:
        """(B, items): the edge weight of each row's positive items."""
        return self.histories.positive_matrix.select_rows(self.rows)

    @cached_property
    def events(self) -> Events:
        """Each row's events in time order."""
        if self.histories.events is None:
            raise AttributeError("The query has no events. Set `uses_events = True` in the model's settings class.")
        return self.histories.events.select_rows(self.rows)

    @cached_property
    def context_items(self) -> SparseMatrix | None:
        """(B, items): the items given with the request, such as a cart. None for a query made from the log alone."""
        return self.histories.context_items and self.histories.context_items.select_rows(self.rows)

    def resize_items(self, item_count: int) -> Query:
        """Return the query for a scorer of `item_count` items. Entries of later items are dropped."""

        def resize_matrix(matrix: SparseMatrix) -> SparseMatrix:
            if matrix.width > item_count:
                matrix = matrix.filter_entries(matrix.columns < item_count)
            return replace(matrix, width=item_count)

        distinct_rows, rows = self.rows.unique(return_inverse=True)
        batch = replace(self, user_indices=distinct_rows, rows=distinct_rows)
        histories = Histories(
            resize_matrix(batch.history),
            None if self.histories.events is None else batch.events.filter_events(batch.events.items < item_count),
            batch.context_items and resize_matrix(batch.context_items),
        )
        return replace(self, rows=rows, histories=histories)
