"""Cluster-based recommendation: a user's list is drawn from the item segments that hold their segment's best items.

Item segments are not compared by their mean scores: a mean depends mostly on items that no list would hold, and a
refit adds such items to every segment.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from recpipe.cluster.segments import Segments
from recpipe.core.dataset import Dataset
from recpipe.core.query import Query
from recpipe.core.scorer import Scorer
from recpipe.evaluation.holdout import sample_rows
from recpipe.kernels.sparse import SparseMatrix

_CANDIDATES_PER_SLOT = 5
_USERS_PER_SEGMENT = 64
_CORE_ITEM_COUNT = 20  # independent of the list length, which differs between evaluation and export


@dataclass(frozen=True)
class SegmentShortlistScorer(Scorer):
    scorer: Scorer
    segments: Segments
    members: Tensor  # (I, item segments): 1 where a rankable item belongs
    order: Tensor  # (user segments, item segments), by best item, descending
    min_segment_counts: (
        Tensor  # (user segments, 1): how many of `order` hold the segment's top `_CORE_ITEM_COUNT` items
    )
    seen: SparseMatrix | None
    candidates: int

    @classmethod
    def from_segments(
        cls,
        scorer: Scorer,
        dataset: Dataset,
        segments: Segments,
        seen: SparseMatrix | None,
        k: int,
        eligible_mask: Tensor | None = None,
    ) -> "SegmentShortlistScorer":
        eligible_mask = dataset.eligible_mask if eligible_mask is None else eligible_mask
        members = torch.eye(segments.shape[1], device=dataset.graph.device)[segments.items] * eligible_mask[:, None]
        groups = [(segments.users == segment).nonzero().squeeze(1) for segment in range(segments.shape[0])]
        queries = [dataset.build_query(sample_rows(users, _USERS_PER_SEGMENT)) for users in groups]
        scores = torch.stack([scorer.score_items(query).mean(0) for query in queries])
        scores = scores.masked_fill(~eligible_mask, -torch.inf)
        best_scores = scores.new_full(segments.shape, -torch.inf)
        best_scores.scatter_reduce_(1, segments.items.expand_as(scores), scores, "amax")
        order = best_scores.argsort(dim=1, descending=True, stable=True)
        core_count = min(_CORE_ITEM_COUNT, dataset.item_count)
        min_segment_counts = (best_scores >= scores.topk(core_count).values[:, -1:]).sum(1, keepdim=True)
        return cls(scorer, segments, members, order, min_segment_counts, seen, _CANDIDATES_PER_SLOT * k)

    def score_all_items(self, query: Query) -> Tensor:
        users = query.user_indices
        unseen = self.members.sum(0).expand(len(users), -1)
        if self.seen is not None:
            unseen = unseen - self.seen.select_rows(users) @ self.members
        order = self.order[self.segments.users[users]]
        supply = unseen.gather(1, order)
        ranks = order.argsort(1)
        surplus = (supply.cumsum(1) - supply >= self.candidates).gather(1, ranks)
        surplus &= ranks >= self.min_segment_counts[self.segments.users[users]]
        return self.scorer.score_items(query).masked_fill_(surplus[:, self.segments.items], -torch.inf)
