"""The data that a model is fitted on, in dense indices."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from recpipe.core.events import Events
from recpipe.core.graph import Graph
from recpipe.core.query import VISITOR, Histories, Query
from recpipe.kernels.sparse import SparseMatrix

NO_VALUE = -1


@dataclass(frozen=True)
class IdMap:
    """Maps ids to dense indices: the index of an id is its position in `ids`."""

    ids: NDArray[Any]

    def __len__(self) -> int:
        return len(self.ids)

    def get_indices(self, ids: Iterable[str]) -> Tensor:
        """Return the index of each id, or -1 for an id that the map lacks."""
        return torch.tensor([self._indices.get(id_, -1) for id_ in ids], dtype=torch.long)

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {id_: index for index, id_ in enumerate(self.ids.tolist())}


class ItemAttribute(NamedTuple):
    """One catalogue column, dictionary-encoded."""

    values: IdMap  # the distinct texts, sorted
    codes: Tensor  # (items,) indices into `values`, or NO_VALUE
    # A value of a `category` may be several labels joined by "|". That of a `number` is the text of a float.
    kind: Literal["text", "category", "number"] = "category"

    @property
    def numbers(self) -> Tensor:
        """(items,): the values of an attribute of the kind `number`, NaN where there is none."""
        return torch.tensor([*map(float, self.values.ids), torch.nan], device=self.codes.device)[self.codes]


@dataclass(frozen=True)
class Dataset:
    """`events` and `item_features` are loaded only for a model whose settings class declares that it uses them.

    The graph's items come first, sorted by id. With `item_features`, the new items follow, also sorted by id: those
    that the catalogue describes and that have no event. A scorer scores every item of the dataset it was fitted on.
    """

    users: IdMap
    items: IdMap
    graph: Graph  # the events, merged into one weighted edge per pair; it has no node for a new item
    events: Events | None = None  # one row per user
    item_features: Mapping[str, ItemAttribute] = field(default_factory=dict)  # by column; never availability
    end_time: int | None = None  # microseconds since 1970; no event is later. None without timestamped `events`
    derive_graph: Callable[[Events], Graph] | None = None  # applies the run's `graph` settings to other events
    histories: Histories | None = None  # replaces the users' histories in queries; at test, it adds the valid events

    @classmethod
    def from_graph(cls, graph: Graph) -> Dataset:
        """Return a dataset without events or features, whose ids are its indices."""
        return cls(IdMap(np.arange(graph.user_count)), IdMap(np.arange(graph.item_count)), graph)

    @property
    def item_count(self) -> int:
        return len(self.items)

    @cached_property
    def positive_matrix(self) -> SparseMatrix:
        """The graph's `positive_matrix`, with a column for every item."""
        return self._add_new_columns(self.graph.positive_matrix)

    @cached_property
    def seen_matrix(self) -> SparseMatrix:
        """The graph's `seen_matrix`, with a column for every item."""
        return self._add_new_columns(self.graph.seen_matrix)

    @cached_property
    def popularity(self) -> Tensor:
        return self.pad_items(self.graph.popularity, 0)

    @cached_property
    def eligible_mask(self) -> Tensor:
        """The items that may be recommended: those with a positive edge, and described ones without any edge."""
        mask = self.pad_items(self.graph.popularity > 0, True)
        for attribute in self.item_features.values():  # after `slice_before`, a node of the graph can lack edges too
            mask = mask | ((attribute.codes != NO_VALUE) & (self.graph.items.bincount(minlength=self.item_count) == 0))
        return mask

    def pad_items(self, values: Tensor, fill_value: float) -> Tensor:
        """Extend a vector over the graph's items with `fill_value` for each new item."""
        return pad(values, (0, self.item_count - self.graph.item_count), value=fill_value)

    def slice_before(self, cutoff: int) -> Dataset:
        """Return the dataset of the events before `cutoff` and those without a timestamp. Indices do not change."""
        if self.events is None or self.derive_graph is None:
            raise ValueError("slice_before needs events. Set `uses_events = True` in the model's settings class.")
        events = self.events.filter_events(self.events.timestamps < cutoff)
        return replace(self, graph=self.derive_graph(events), events=events, end_time=cutoff)

    def build_query(self, users: Tensor) -> Query:
        """Return the query for `users` at `end_time`, with their histories in this dataset."""
        return Query(users, users, self.histories or Histories(self.positive_matrix, self.events), self.end_time)

    def build_visitor_query(self, items: SparseMatrix) -> Query:
        """Return a query with one visitor per row of `items`, whose entries are positive events, oldest first."""
        rows = torch.arange(items.shape[0], device=self.graph.device)
        events = None if self.events is None else Events.from_matrix(items, self.end_time, self.events.type_names)
        return Query(torch.full_like(rows, VISITOR), rows, Histories(items, events, items), self.end_time)

    def _add_new_columns(self, matrix: SparseMatrix) -> SparseMatrix:
        return matrix if matrix.width == self.item_count else replace(matrix, width=self.item_count)
