"""Metrics against sampled negatives. They are far higher than full-ranking metrics, so their names start `sampled_`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from recpipe.core.dataset import Dataset
from recpipe.core.graph import Graph
from recpipe.core.scorer import Scorer
from recpipe.evaluation.intervals import Estimate, bootstrap_ratios
from recpipe.kernels.sparse import SparseMatrix
from recpipe.ranking.top_k import NO_ITEM

_BLOCK_SCORES = 2**22


@dataclass(frozen=True)
class SampledTest:
    users: Tensor  # (N,)
    truth: SparseMatrix  # one row per user
    negatives: Tensor  # (N, count), padded with NO_ITEM if a user has too few unseen items
    eligible_mask: Tensor  # (I,)

    @classmethod
    def from_holdout(
        cls, users: Tensor, truth: SparseMatrix, graphs: Sequence[Graph], eligible_mask: Tensor, count: int
    ) -> "SampledTest":
        """Sample `count` distinct eligible items per user, among those without an edge to the user in `graphs`.

        The seed is fixed, so that every model has the same negatives.
        """
        pool, pool_indices = eligible_mask.nonzero().squeeze(1).cpu().numpy(), eligible_mask.cumsum(0) - 1
        rows, columns = torch.cat([graph.users for graph in graphs]), torch.cat([graph.items for graph in graphs])
        is_eligible = (columns < len(eligible_mask)) & eligible_mask[columns.clamp(max=len(eligible_mask) - 1)]
        seen = SparseMatrix.from_coordinates(
            rows[is_eligible], pool_indices[columns[is_eligible]], None, (truth.shape[0], len(pool))
        ).select_rows(users)
        offsets, seen_indices = seen.offsets.tolist(), seen.columns.cpu().numpy()
        negatives, generator = np.full((len(users), min(count, len(pool))), NO_ITEM), np.random.default_rng(0)
        for row, sample in enumerate(negatives):
            user_seen = np.unique(seen_indices[offsets[row] : offsets[row + 1]])
            unseen_count = len(pool) - len(user_seen)
            draws = generator.choice(unseen_count, min(count, unseen_count), replace=False)
            sample[: len(draws)] = pool[
                draws + np.searchsorted(user_seen - np.arange(len(user_seen)), draws, side="right")
            ]
        return cls(users, truth.select_rows(users), torch.from_numpy(negatives).to(users.device), eligible_mask)

    def compute_ranks(self, scorer: Scorer, dataset: Dataset) -> Tensor:
        """Return the 1-based rank of each test item among its user's negatives, or inf if the item is not eligible.

        As in full ranking, the lower index wins a tie.
        """
        rows, items, is_negative = self.truth.rows, self.truth.columns, self.negatives != NO_ITEM
        (eligible_indices,) = torch.isin(items, self.eligible_mask.nonzero()).nonzero(as_tuple=True)
        rows, items = rows[eligible_indices], items[eligible_indices]
        query = dataset.build_query(self.users[torch.cat([rows, is_negative.nonzero()[:, 0]])])
        scores = scorer.score_pairs(query, torch.cat([items, self.negatives[is_negative]]))
        negative_scores = scores.new_full(is_negative.shape, -torch.inf).masked_scatter_(
            is_negative, scores[len(items) :]
        )
        ranks = scores.new_full(self.truth.columns.shape, torch.inf)
        for block in torch.arange(len(items), device=items.device).split(max(1, _BLOCK_SCORES // is_negative.shape[1])):
            test_scores, block_scores = scores[block, None], negative_scores[rows[block]]
            is_ahead = (block_scores > test_scores) | (
                (block_scores == test_scores) & (self.negatives[rows[block]] < items[block, None])
            )
            ranks[eligible_indices[block]] = 1.0 + is_ahead.sum(1)
        return ranks

    def summarise_ranks(self, scorer: Scorer, dataset: Dataset, ks: Sequence[int]) -> dict[str, Estimate]:
        """Return the metrics, averaged over a user's test items and then over users."""
        ranks, ratios = self.compute_ranks(scorer, dataset).double(), {}
        for k in ks:
            for name, gain in (("hit_rate", 1.0), ("ndcg", 1 / torch.log2(ranks + 1))):
                totals = ranks.new_zeros(len(self.users)).index_add_(0, self.truth.rows, (ranks <= k).double() * gain)
                ratios[f"sampled_{name}@{k}"] = totals / self.truth.row_counts, torch.ones_like(totals)
        return bootstrap_ratios(ratios)
