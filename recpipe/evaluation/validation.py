"""The validation rows: the only held-out data that a fit may use."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from torch import Tensor

from recpipe.core.dataset import Dataset
from recpipe.core.graph import Graph, Ratings
from recpipe.core.scorer import Scorer
from recpipe.evaluation.holdout import Holdout, sample_rows
from recpipe.evaluation.lengths import count_candidates, limit_list_length
from recpipe.evaluation.lists import compute_accuracy, find_hits, measure_exposure, split_hits_by_tail
from recpipe.evaluation.ratings import compute_rmse, predict_ratings
from recpipe.ranking.lists import has_positives, recommend_items

USERS = 5000
_FEW_PAIRS = 5000


class RankingMetrics(NamedTuple):
    """Validation metrics at one list length, with the definitions that evaluation uses."""

    recall: float
    ndcg: float
    tail_recall: float
    tail_share: float
    coverage: float


@dataclass(frozen=True)
class Validation:
    dataset: Dataset  # the train rows, which supply the histories
    holdout: Holdout
    users: Tensor  # a sample of the warm users who have a relevant item
    ratings: Ratings
    split_method: str = "random"
    window_days: float | None = None  # the length of the validation window, in a split by time

    @classmethod
    def from_dataset(cls, dataset: Dataset, valid: Graph, exclude_seen: bool = True, size: int = USERS) -> "Validation":
        holdout = Holdout.from_dataset(dataset, valid, exclude_seen)
        users = holdout.get_test_users()
        return cls(dataset, holdout, sample_rows(users[has_positives(dataset.graph, users)], size), valid.rated)

    @cached_property
    def pair_count(self) -> int:
        """The number of relevant pairs of `users`."""
        return int(self.holdout.truth.row_counts[self.users].sum())

    @cached_property
    def candidate_count(self) -> int:
        return count_candidates(self.users, self.dataset.eligible_mask, self.holdout.seen)

    @property
    def k(self) -> int:
        """With few pairs, hits in a top 20 are too rare to compare candidates."""
        return limit_list_length(100 if self.pair_count < _FEW_PAIRS else 20, self.candidate_count)

    @property
    def noise(self) -> float:
        """The approximate relative standard error of the NDCG difference between two models."""
        return float(max(self.pair_count, 1) ** -0.5)

    def sample_users(self, size: int) -> Tensor:
        """Return at most `size` of `users`, for a slow scorer."""
        return sample_rows(self.users, size)

    def compute_ndcg(self, scorer: Scorer, users: Tensor | None = None) -> float:
        """NDCG at `k` over `users`, by default the whole sample; 0 if there are none."""
        users = self.users if users is None else users
        if not len(users):
            return 0.0
        truth = self.holdout.truth
        hits = find_hits(recommend_items(scorer, self.dataset, users, self.k, self.holdout.seen).items, users, truth)
        return float(compute_accuracy(hits, truth.row_counts[users], self.k)["ndcg"].mean())

    def measure_lists(self, scorer: Scorer, k: int) -> RankingMetrics:
        users, truth = self.users, self.holdout.truth
        if not len(users):
            return RankingMetrics(0.0, 0.0, 0.0, 0.0, 0.0)
        items = recommend_items(scorer, self.dataset, users, k, self.holdout.seen).items
        hits = find_hits(items, users, truth)
        accuracy = compute_accuracy(hits, truth.row_counts[users], k)
        tail_hits, tail_counts = split_hits_by_tail(hits, items, users, truth, self.dataset.graph)["tail"]
        tail_recalls = compute_accuracy(tail_hits, tail_counts.clamp(min=1), k)["recall"]
        return RankingMetrics(
            float(accuracy["recall"].mean()),
            float(accuracy["ndcg"].mean()),
            float(tail_recalls.sum() / (tail_counts > 0).sum().clamp(min=1)),
            *measure_exposure(items, self.dataset),
        )

    def compute_rmse(self, scorer: Scorer) -> float:
        predictions = predict_ratings(scorer, self.dataset, self.ratings.users, self.ratings.items)
        return compute_rmse(predictions, self.ratings.values)
