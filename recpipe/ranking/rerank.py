"""Two-stage ranking: a fast model retrieves each user's candidates, and a slow model reranks them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from recpipe.core.query import NO_ITEM, Query
from recpipe.core.scorer import Scorer

_BLOCK_PAIRS = 2**22


@dataclass(frozen=True)
class Reranker(Scorer, kind="reranker"):
    """Scores a pair as the second-stage scorer, `judge`, plus `alpha` times the retrieval scorer, `source`."""

    source: Scorer
    candidates: int  # per user
    judge: Scorer
    alpha: float = 0.0

    def score_all_items(self, query: Query) -> Tensor:
        """Scores every item, which is slow. Lists are made by `rerank_lists`."""
        return self.judge.score_items(query).add_(self.source.score_items(query), alpha=self.alpha)

    def score_pairs(self, query: Query, items: Tensor) -> Tensor:
        scores = self.judge.score_pairs(query, items)
        return scores + self.alpha * self.source.score_pairs(query, items) if self.alpha else scores

    def replace_source(self, source: Scorer) -> "Reranker":
        """Return a reranker with the same scores whose candidates come from `source`."""
        return self if source is self.source else Reranker(source, self.candidates, self)

    def rerank_lists(self, query: Query, items: Tensor, source_scores: Tensor) -> tuple[Tensor, Tensor]:
        """Rerank the source's lists. Entries past the candidates keep their order, and score below the last of them."""
        row_blocks = torch.arange(len(query), device=items.device).split(_BLOCK_PAIRS // self.candidates)
        lists = [self._rerank_block(query[block], items[block], source_scores[block]) for block in row_blocks]
        return torch.cat([block_items for block_items, _ in lists]), torch.cat([scores for _, scores in lists])

    def _rerank_block(self, query: Query, items: Tensor, source_scores: Tensor) -> tuple[Tensor, Tensor]:
        head, rest = slice(self.candidates), slice(self.candidates, None)
        by_item = items[:, head].argsort(dim=1)  # so that a stable sort breaks ties as everywhere else
        candidates, scores = items.gather(1, by_item), source_scores.gather(1, by_item)
        is_item = scores.isfinite()
        new_scores = self.judge.score_items(query, candidates.where(is_item, NO_ITEM))
        scores = (new_scores + self.alpha * scores).where(is_item, scores)
        scores, order = scores.sort(dim=1, descending=True, stable=True)
        tail_scores = source_scores[:, rest] - source_scores[:, head][:, -1:] + scores[:, -1:]
        tail_scores = tail_scores.where(source_scores[:, rest].isfinite(), -torch.inf)
        return torch.cat([candidates.gather(1, order), items[:, rest]], 1), torch.cat([scores, tail_scores], 1)
