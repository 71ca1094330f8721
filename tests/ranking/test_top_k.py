from dataclasses import replace

import numpy as np
import pytest
import torch

from recpipe.base.errors import TrainingError
from recpipe.cluster.correction import ClusterCorrectedScorer
from recpipe.cluster.segments import Segments
from recpipe.core.scorer import EmbeddingScorer, FunctionScorer, ItemScorer, TwoHopScorer
from recpipe.kernels.sparse import SparseMatrix
from recpipe.models.bias.model import BiasedFactorScorer
from recpipe.models.blend.model import BlendScorer, RatingBlendScorer
from recpipe.ranking import top_k
from recpipe.ranking.lists import recommend_items
from recpipe.ranking.popularity_prior import PopularityPriorScorer
from recpipe.ranking.top_k import NO_ITEM, select_top_k
from tests.support import make_dataset, make_graph, make_query


def to_item_lists(lists):
    return [[item for item in row if item != NO_ITEM] for row in lists.items.tolist()]


def rank_scores(scores, graph, k, users=None, seen=True):
    users = torch.arange(graph.user_count) if users is None else torch.tensor(users)
    return to_item_lists(
        recommend_items(
            ItemScorer(torch.tensor(scores)), make_dataset(graph), users, k, graph.seen_matrix if seen else None
        )
    )


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("block_size", [1, 7, None])
def test_top_k_equals_a_full_sort_with_ties_by_index_at_any_block_size(seed, block_size, branch):
    rng = np.random.default_rng(seed)
    n_items, k = int(rng.choice([5, 33, 700, 2049])), int(rng.integers(1, 25))
    scores = (rng.normal(size=(9, n_items)) * rng.choice([0.3, 3, 1000])).round().astype("f4")  # many ties, and -0
    seen, allowed = rng.random(scores.shape) < 0.3, rng.random(n_items) < 0.8
    lists = select_top_k(
        FunctionScorer(lambda query: torch.tensor(scores)[query.rows]),
        make_query(torch.arange(9)),
        k,
        torch.tensor(allowed),
        make_graph(seen).seen_matrix,
        block_size,
    )
    order = np.argsort(-scores, kind="stable")
    assert to_item_lists(lists) == [[i for i in order[u] if allowed[i] and not seen[u, i]][:k] for u in range(9)]


@pytest.mark.parametrize("seed", range(12))
def test_the_fused_kernel_gives_the_same_lists_as_blocks_ties_included(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    n_users, n_items, width = (int(rng.choice(sizes)) for sizes in ([1, 17, 600], [1, 7, 1500], [1, 5, 64, 2000]))
    scorer = EmbeddingScorer(*(torch.tensor(rng.integers(-2, 3, (n, width))).float() for n in (n_users, n_items)))
    pairs = torch.tensor(rng.permutation(np.argwhere(rng.random((n_users, n_items)) < 0.3)))
    seen = SparseMatrix.from_coordinates(
        *torch.cat([pairs, pairs[::3]]).T, None, (n_users, n_items)
    )  # out of order, some twice
    arguments = (
        make_query(rng.permutation(n_users)),
        int(rng.integers(1, 40)),
        torch.tensor(rng.random(n_items) < 0.8),
        seen,
    )
    expected = select_top_k(scorer, *arguments)
    monkeypatch.setattr(top_k, "_FUSED_MIN_SCORES", 0)
    monkeypatch.delattr(top_k, "_select_in_blocks")
    actual = select_top_k(scorer, *arguments)
    assert torch.equal(actual.items, expected.items) and torch.equal(actual.scores, expected.scores)


def sample_small_integers(rng, *shape, low=-2):
    """Return small integers as floats. Their sums are exact, so ties are exact too."""
    return torch.tensor(rng.integers(low, 3, shape)).float()


def build_fast_path_scorers(rng, n_users, n_items):
    interactions, similar = (
        make_graph(
            sample_small_integers(rng, n, n_items, low=1) * torch.tensor(rng.random((n, n_items)) < 0.05), rated=True
        )
        for n in (n_users, n_items)
    )
    first, second = (replace(graph.seen_matrix, values=graph.ratings) for graph in (interactions, similar))
    products = EmbeddingScorer(sample_small_integers(rng, n_users, 5), sample_small_integers(rng, n_items, 5))
    rated = BiasedFactorScorer(
        3.0, *(sample_small_integers(rng, n + 1, *d) for d in ((), (4,)) for n in (n_users, n_items))
    )
    segments = Segments(*(torch.tensor(rng.integers(0, 3, n)) for n in (n_users, n_items)))
    mixed = ClusterCorrectedScorer(
        RatingBlendScorer((rated, products), [0.25, 0.75]), segments, sample_small_integers(rng, 3, 3)
    )
    return {
        "item scores": ItemScorer(sample_small_integers(rng, n_items)),
        "neighbours": TwoHopScorer(first, second, sample_small_integers(rng, n_items, low=0) / 64),
        "ratings": PopularityPriorScorer(mixed, sample_small_integers(rng, n_items)),
        "blend": BlendScorer((TwoHopScorer(first, second, torch.zeros(n_items)),), [7.3], products),
    }


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", ["item scores", "neighbours", "ratings", "blend"])
def test_each_fast_path_equals_a_full_sort_without_scoring_every_pair(kind, seed, monkeypatch):
    rng = np.random.default_rng(seed)
    n_users, n_items, k = (int(rng.choice(sizes)) for sizes in ([1, 40, 1100], [3, 90, 400], [1, 10, 100]))
    scorer, users = build_fast_path_scorers(rng, n_users, n_items)[kind], torch.tensor(rng.permutation(n_users))
    seen, allowed = rng.random((n_users, n_items)) < 0.3, rng.random(n_items) < 0.8
    pairs = torch.tensor(rng.permutation(np.argwhere(seen)))
    history = SparseMatrix.from_coordinates(*torch.cat([pairs, pairs[::3]]).T, None, seen.shape)
    scores = np.where(allowed & ~seen[users.numpy()], scorer.score_items(make_query(users)), -np.inf)
    order = np.argsort(-scores, kind="stable")[:, :k]
    best = np.take_along_axis(scores, order, 1)
    monkeypatch.setattr(top_k, "_FUSED_MIN_SCORES", 0)
    monkeypatch.delattr(top_k, "_select_in_blocks")
    lists = select_top_k(scorer, make_query(users), k, torch.tensor(allowed), history)
    np.testing.assert_allclose(lists.scores, best, atol=1e-5)
    if kind == "blend":  # scaling rounds, so a near tie may fall either way
        actual = np.take_along_axis(scores, lists.items.numpy(), 1)
        np.testing.assert_allclose(actual[best > -np.inf], best[best > -np.inf], atol=1e-5)
    else:
        assert np.array_equal(lists.items, np.where(best > -np.inf, order, NO_ITEM))


def test_a_short_list_is_not_padded_and_having_seen_everything_leaves_none():
    assert rank_scores([3.0, 2.0, 1.0], make_graph([[1, 1, 0], [1, 1, 1]]), k=30) == [[2], []]


def test_filters_apply_before_truncation():
    graph = make_graph([[1] * 5 + [0] * 15, [1] * 20])
    assert rank_scores([float(-item) for item in range(20)], graph, k=10)[0] == list(range(5, 15))


def test_repeats_can_be_allowed():
    assert rank_scores([3.0, 2.0, 1.0], make_graph([[1, 1, 0], [1, 1, 1]]), k=2, seen=False) == [[0, 1], [0, 1]]


def test_a_low_rating_is_seen_and_an_item_without_positives_is_ineligible():
    graph = make_graph([[1, 5, 0, 0], [5, 5, 5, 1]], rated=True)
    assert rank_scores([9.0, 1.0, 1.0, 9.0], graph, k=4)[0] == [2]


def test_unknown_users_and_users_without_positives_get_unseen_popular_items():
    graph = make_graph([[0, 5, 5], [5, 5, 5], [0, 5, 0], [0, 1, 0]], rated=True)
    assert rank_scores([9.0, 1.0, 2.0], graph, k=3, users=[3, 2]) == [[2, 0], [0, 2]]
    assert rank_scores([9.0, 1.0, 2.0], graph, k=3, users=[4], seen=False) == [[1, 2, 0]]


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.parametrize("n_items", [3, 500])
def test_scores_that_are_not_finite_are_an_error(bad, n_items):
    with pytest.raises(TrainingError, match="not finite"):
        rank_scores([1.0, bad] + [0.0] * (n_items - 2), make_graph(np.ones((1, n_items))), k=2, seen=False)


def test_ratings_are_ranked_before_clipping_and_a_single_top_rating_does_not_rank_first():
    matrix = np.array([[5, 5, 0]] * 30 + [[0, 0, 5], [1, 1, 0]])
    graph = make_graph(matrix, rated=True)
    scorer = PopularityPriorScorer.from_dataset(ItemScorer(torch.tensor([5.1, 5.4, 5.6])), make_dataset(graph), 0.25)
    assert to_item_lists(recommend_items(scorer, make_dataset(graph), torch.tensor([0]), 3, None)) == [[1, 0, 2]]


@pytest.mark.parametrize("kind", ["neighbours", "blend"])
def test_pairs_of_a_sparse_model_score_as_in_whole_rows_without_making_them(kind, monkeypatch):
    rng = np.random.default_rng(0)
    scorer, (users, items) = (
        build_fast_path_scorers(rng, 50, 90)[kind],
        torch.tensor(rng.integers(0, [50, 90], (900, 2))).T,
    )
    expected = scorer.score_items(make_query(torch.arange(50)))[users, items]
    monkeypatch.setattr("recpipe.kernels.neighbours._CELL_BLOCK", 64)
    monkeypatch.delattr(type(scorer), "score_all_items")
    np.testing.assert_allclose(scorer.score_pairs(make_query(users), items), expected, atol=1e-5)
