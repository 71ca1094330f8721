from dataclasses import dataclass, field

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from recpipe.base.errors import TrainingError
from recpipe.core.scorer import Scorer
from recpipe.evaluation.ceiling import compute_recall_ceiling
from recpipe.ranking.rerank import Reranker
from recpipe.ranking.rescale import rescale_by_popularity
from recpipe.ranking.top_k import NO_ITEM, CategoryCap, select_top_k
from tests.support import make_dataset, make_graph, make_query, make_random_matrix

USERS, ALL_ELIGIBLE = torch.arange(40), torch.ones(30, dtype=torch.bool)
SEEN = make_random_matrix(0, density=0.3)
SEEN[0], SEEN[1, 3:] = 1, 1


@dataclass(frozen=True)
class MatrixScorer(Scorer):
    scores: np.ndarray
    pair_counts: list = field(default_factory=list)

    def score_all_items(self, query):
        self.pair_counts.append(len(query) * self.scores.shape[1])
        return torch.tensor(self.scores).float()[query.user_indices]

    def score_pairs(self, query, items):
        self.pair_counts.append(len(query))
        return torch.tensor(self.scores).float()[query.user_indices, items]


def make_random_scorer(seed):
    return MatrixScorer(np.random.default_rng(seed).integers(-5, 5, SEEN.shape))  # with many ties


@pytest.mark.parametrize("k", [3, 8, 20, 100])
def test_candidates_are_drawn_after_the_rules_and_lists_are_full(k):
    source, second_stage, allowed = make_random_scorer(1), make_random_scorer(2), torch.arange(30) % 4 > 0
    lists = select_top_k(
        Reranker(source, 8, second_stage, 0.5), make_query(USERS), k, allowed, make_graph(SEEN).seen_matrix
    )
    assert sum(second_stage.pair_counts) <= 8 * len(USERS)
    for user, (items, scores) in enumerate(zip(*lists, strict=True)):
        free = [item for item in range(30) if allowed[item] and not SEEN[user, item]]
        proposed = sorted(free, key=lambda item: -source.scores[user, item])
        mixed = second_stage.scores[user] + 0.5 * source.scores[user]
        expected = (sorted(sorted(proposed[:8]), key=lambda item: -mixed[item]) + proposed[8:])[:k]
        assert items[items != NO_ITEM].tolist() == expected
        assert_allclose(scores[: len(expected)][:8], mixed[expected[:8]])
        assert (scores[: len(expected)].diff() <= 0).all()


def test_a_reranked_list_keeps_a_category_cap():
    cap = CategoryCap(torch.arange(30) % 5 + 1, max_count=2)
    lists = select_top_k(
        Reranker(make_random_scorer(1), 20, make_random_scorer(2)), make_query(USERS), 10, ALL_ELIGIBLE, cap=cap
    )
    assert all(cap.categories[items].bincount().tolist() == [0, 2, 2, 2, 2, 2] for items in lists.items)


def test_popularity_rescaling_still_scores_only_the_candidates():
    second_stage, graph = make_random_scorer(2), make_graph(SEEN)
    scorer = rescale_by_popularity(Reranker(make_random_scorer(1), 8, second_stage), make_dataset(graph), -1.0)
    lists = select_top_k(scorer, make_query(USERS), 5, ALL_ELIGIBLE)
    assert sum(second_stage.pair_counts) == 8 * len(USERS)
    assert_allclose(
        lists.scores,
        rescale_by_popularity(second_stage, make_dataset(graph), -1.0)
        .score_items(make_query(USERS))
        .gather(1, lists.items),
    )


def test_another_source_changes_the_candidates_but_not_their_scores():
    first, other = Reranker(make_random_scorer(1), 8, make_random_scorer(2), 0.5), make_random_scorer(3)
    lists = select_top_k(first.replace_source(other), make_query(USERS), 8, ALL_ELIGIBLE)
    assert lists.items.sort().values.equal(select_top_k(other, make_query(USERS), 8, ALL_ELIGIBLE).items.sort().values)
    assert_allclose(lists.scores, first.score_items(make_query(USERS)).gather(1, lists.items))


@pytest.mark.parametrize("broken", [np.nan, np.inf])
def test_non_finite_second_stage_scores_are_an_error(broken):
    with pytest.raises(TrainingError):
        select_top_k(
            Reranker(make_random_scorer(1), 8, MatrixScorer(np.full(SEEN.shape, broken))),
            make_query(USERS),
            3,
            ALL_ELIGIBLE,
        )


def test_the_ceiling_is_the_mean_share_of_truth_among_the_candidates():
    truth = make_graph([[1, 1, 1, 1], [0, 0, 1, 0]]).positive_matrix
    ceiling = compute_recall_ceiling(torch.tensor([[3, 0, 1], [1, 0, NO_ITEM]]), torch.arange(2), truth)
    assert ceiling["recall_ceiling"].value == pytest.approx(3 / 8)
