import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from recpipe.core.scorer import EmbeddingScorer, ItemScorer
from recpipe.ranking.similar import find_similar_items
from recpipe.ranking.top_k import NO_ITEM
from tests.support import make_dataset, make_graph, make_random_matrix


def make_scorer(item_vectors, has_vectors):
    vectors = torch.tensor(item_vectors, dtype=torch.float32)
    return EmbeddingScorer(vectors, vectors) if has_vectors else ItemScorer(torch.zeros(len(vectors)))


@pytest.mark.parametrize("has_vectors", [True, False])
@pytest.mark.parametrize("density", [0.08, 0.4])
def test_scores_are_the_largest_cosines_weighted_by_shared_users(has_vectors, density):
    matrix = make_random_matrix(0, density=density)
    graph = make_graph(matrix)
    eligible_mask = (graph.popularity > 0) & (torch.arange(30) % 7 > 0)
    vectors = np.random.default_rng(0).normal(size=(30, 4)) if has_vectors else matrix.T
    unit_vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-9)
    support = (matrix.T @ matrix - 1).clip(1e-3)
    expected = unit_vectors @ unit_vectors.T * support / (support + 5) * (1 - np.eye(30))
    expected = (expected * np.outer(eligible_mask, eligible_mask)).clip(0)

    lists = find_similar_items(make_scorer(vectors, has_vectors), make_dataset(graph), 3, eligible_mask)

    top_scores = -np.sort(-expected)[:, :3]
    assert np.array_equal(lists.items != NO_ITEM, top_scores > 0)
    assert_allclose(lists.scores.clamp(min=0), top_scores, rtol=1e-4)
    assert_allclose(np.take_along_axis(expected, lists.items.numpy(), 1) * (top_scores > 0), top_scores, rtol=1e-4)


@pytest.mark.parametrize("has_vectors", [True, False])
def test_items_that_share_one_user_only_fill_the_end_of_a_list(has_vectors):
    matrix = np.zeros((300, 4))
    matrix[:20, 0], matrix[0, 1], matrix[1, 2], matrix[18:, 3] = 1, 1, 1, 1
    graph, scorer = make_graph(matrix), make_scorer([[1, 0], [1, 0], [1, 0], [1, 5]], has_vectors)
    assert find_similar_items(scorer, make_dataset(graph), 3, graph.popularity > 0).items[0].tolist() == [3, 1, 2]
