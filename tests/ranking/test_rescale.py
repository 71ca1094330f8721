import numpy as np
import torch
from numpy.testing import assert_allclose

from recpipe.core.scorer import EmbeddingScorer, FunctionScorer
from recpipe.ranking import top_k
from recpipe.ranking.lists import recommend_items
from recpipe.ranking.rescale import rescale_by_popularity
from tests.support import make_dataset, make_graph, make_query, make_random_matrix, score_all_users

MATRIX = make_random_matrix(0)
GRAPH = make_graph(MATRIX)
PLAIN = EmbeddingScorer(*torch.randn(70, 4, generator=torch.Generator().manual_seed(0)).split(GRAPH.shape))
SCORES, FACTOR = score_all_users(PLAIN, GRAPH), MATRIX.sum(0) ** -0.4
EXPECTED = np.where(SCORES > 0, SCORES * FACTOR, SCORES / FACTOR)


def test_popular_items_are_demoted_for_scores_of_either_sign():
    scorer = rescale_by_popularity(FunctionScorer(PLAIN.score_items), make_dataset(GRAPH), -0.4)
    assert_allclose(score_all_users(scorer, GRAPH), EXPECTED, atol=1e-5)
    assert_allclose(scorer.score_pairs(make_query(GRAPH.users), GRAPH.items), EXPECTED[MATRIX > 0], atol=1e-5)


def test_the_fused_kernel_orders_rescaled_negative_scores_correctly(monkeypatch):
    monkeypatch.setattr(top_k, "_FUSED_MIN_SCORES", 0)
    lists = recommend_items(
        rescale_by_popularity(PLAIN, make_dataset(GRAPH), -0.4),
        make_dataset(GRAPH),
        torch.arange(40),
        12,
        GRAPH.seen_matrix,
    )
    assert 0 < (lists.scores < 0).any(1).sum() < 40
    assert lists.items.tolist() == np.argsort(-np.where(MATRIX > 0, -np.inf, SCORES * FACTOR))[:, :12].tolist()
