"""The reason for a list entry, for scorers that combine several kinds of evidence."""

from abc import abstractmethod
from enum import IntEnum
from typing import NamedTuple

from torch import Tensor

from recpipe.core.query import Query
from recpipe.core.scorer import HistoryScorer


class Reason(IntEnum):
    TRENDING = 0  # many users chose the item recently
    FOLLOWS = 1  # it often follows the source item
    SHARED_USERS = 2  # users of the source item also chose it
    SIMILAR = 3  # its attributes resemble those of the source item
    NEW_AND_SIMILAR = 4  # the same, for an item without events
    NEW = 5  # it has no events, and resembles nothing in the history
    OWN_ITEM = 6  # the history has an event on the item, which is also the source item


class Explanations(NamedTuple):
    reasons: Tensor  # (B, C) values of `Reason`
    source_items: Tensor  # (B, C) the history item that contributes most to the reason, or NO_ITEM

    def mark_new_items(self, is_new: Tensor) -> "Explanations":
        """Return the explanations with the reasons of a new item where the (B, C) `is_new` is true."""
        reasons = self.reasons.masked_fill(is_new & (self.reasons == Reason.SIMILAR), Reason.NEW_AND_SIMILAR)
        return self._replace(reasons=reasons.masked_fill(is_new & (reasons == Reason.TRENDING), Reason.NEW))


class ExplainingScorer(HistoryScorer):
    @abstractmethod
    def explain_items(self, query: Query, items: Tensor) -> Explanations:
        """Return the main reason for the score of each of the (B, C) `items`, none of which is NO_ITEM."""
