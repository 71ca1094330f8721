from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.impute import KNNImputer

from recpipe.core.graph import Graph
from recpipe.impute.knn import estimate_ratings, impute_ratings
from recpipe.impute.settings import ImputeSettings
from recpipe.kernels import neighbours
from tests.support import make_graph


def make_ratings(seed=0, density=0.25, shape=(60, 40)):
    """Continuous, so that no two neighbours tie; 0 is an empty cell."""
    rng = np.random.default_rng(seed)
    return (rng.uniform(1, 5, shape) * (rng.random(shape) < density)).astype("f4")


def list_cells(estimates):
    return list(zip(estimates.users.tolist(), estimates.items.tolist(), strict=True))


def test_a_blank_is_the_mean_of_the_nearest_raters():
    graph = make_graph([[5, 3, np.nan], [5, 3, 4], [4, 3, 2], [1, 1, 1]], rated=True)
    estimates = impute_ratings(graph, ImputeSettings(neighbours=2))
    assert list_cells(estimates) == [(0, 2)]
    assert estimates.values.tolist() == [3]


@pytest.mark.parametrize("k", [1, 2, 5, 100])
@pytest.mark.parametrize("density", [0.08, 0.4])
def test_estimates_equal_scikit_learns_in_blocks_of_any_size(k, density, monkeypatch):
    monkeypatch.setattr(neighbours, "_CELL_BLOCK", 97)
    matrix = make_ratings(density=density)
    matrix = matrix[:, matrix.any(0)]
    users, items = torch.from_numpy(matrix == 0).nonzero().T
    expected = KNNImputer(n_neighbors=k).fit_transform(np.where(matrix > 0, matrix.astype("f8"), np.nan))
    assert_allclose(
        estimate_ratings(make_graph(matrix, rated=True), users, items, k), expected[users, items], atol=1e-5
    )


def test_an_item_without_ratings_gets_the_overall_mean():
    estimates = impute_ratings(make_graph([[2, np.nan], [4, np.nan]], rated=True), ImputeSettings())
    assert estimates.values.tolist() == [3, 3]


def test_a_rating_of_zero_is_a_rating():
    graph = make_graph([[1, np.nan], [1, 1], [9, 9]], rated=True)
    estimates = impute_ratings(replace(graph, ratings=graph.ratings - 1), ImputeSettings(neighbours=1))
    assert (list_cells(estimates), estimates.values.tolist()) == ([(0, 1)], [0])


def test_added_cells_are_new_sorted_bounded_and_for_low_degree_nodes():
    matrix = make_ratings(density=0.1)
    graph, settings = make_graph(matrix, rated=True), ImputeSettings(method="knn", min_ratings=4, max_added_share=0.1)
    added = list_cells(impute_ratings(graph, settings))
    assert len(added) == int(0.1 * (matrix > 0).sum())
    assert added == sorted(set(added))
    assert all(not matrix[u, i] and min((matrix[u] > 0).sum(), (matrix[:, i] > 0).sum()) < 4 for u, i in added)
    assert list_cells(impute_ratings(graph, settings)) == added


def test_blanks_are_filled_whatever_the_bound():
    matrix = make_ratings()
    matrix[matrix > 4] = np.nan
    estimates = impute_ratings(make_graph(matrix, rated=True), ImputeSettings(method="knn", max_added_share=0))
    assert_array_equal(list_cells(estimates), np.argwhere(np.isnan(matrix)))


@pytest.mark.parametrize(("matrix", "method"), [([[3, np.nan]], "none"), ([[np.nan]], "knn"), ([[3, 4]], "knn")])
def test_the_result_is_empty_without_cells_to_impute(matrix, method):
    assert not len(impute_ratings(make_graph(matrix, rated=True), ImputeSettings(method=method)))


def test_a_huge_sparse_graph_needs_no_matrix():
    users = torch.arange(0, 200_000, 50)
    ones = torch.ones(len(users))
    graph = Graph(200_000, 200_000, users, users % 1000 + 199_000, ones, 4 * ones, ones.bool())
    estimates = impute_ratings(graph, ImputeSettings(method="knn", min_ratings=2))
    assert len(estimates) == 1000
    assert estimates.values.unique().tolist() == [4]
