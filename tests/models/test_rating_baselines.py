"""`bias`, `user-knn` and `item-knn` against their formulas on dense matrices."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from recpipe.kernels.neighbours import find_nearest_rows
from tests.support import fit_named_model, make_graph, make_query, make_random_matrix, score_all_users, to_dense

RATINGS = make_random_matrix(0, density=0.4) * np.random.default_rng(1).uniform(1, 5, (40, 30)).astype("f4")
GRAPH = make_graph(RATINGS, rated=True)


def compute_cosines(rows):
    unit = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
    return unit @ unit.T * (1 - np.eye(len(rows)))


def keep_nearest(similarity, k):
    """All but each row's k largest positive entries are zeroed; the lower index wins a tie."""
    rank = (-similarity.round(6)).argsort(kind="stable").argsort()
    return similarity * (rank < k) * (similarity > 0)


def predict_dense_ratings(matrix, k):
    means = matrix.sum(1, keepdims=True) / (matrix > 0).sum(1, keepdims=True)
    centred = (matrix - means) * (matrix > 0)
    weights = [keep_nearest(compute_cosines(centred) * (column > 0), k) for column in matrix.T]
    shifts = [w @ column / np.maximum(w.sum(1), 1e-12) for w, column in zip(weights, centred.T, strict=True)]
    return means + np.transpose(shifts)


def test_bias_is_ridge_regression():
    users, items = RATINGS.nonzero()
    design, values = np.hstack([np.eye(40)[users], np.eye(30)[items]]), RATINGS[users, items]
    offsets = np.linalg.solve(design.T @ design + 5 * np.eye(70), design.T @ (values - values.mean()))
    scorer = fit_named_model("bias", GRAPH, task="rating", damping=5).scorer
    assert_allclose(score_all_users(scorer, GRAPH), values.mean() + offsets[:40, None] + offsets[40:], atol=1e-3)
    unknown = scorer.score_pairs(make_query(torch.tensor([3, -1, -1])), torch.tensor([-1, 2, -1]))
    assert_allclose(unknown, values.mean() + np.array([offsets[3], offsets[42], 0]), atol=1e-3)


@pytest.mark.parametrize("k", [3, 40])
@pytest.mark.parametrize(("name", "orient_matrix"), [("user-knn", np.asarray), ("item-knn", np.transpose)])
def test_a_rating_comes_from_the_nearest_neighbours_who_gave_one(name, orient_matrix, k):
    scorer = fit_named_model(name, GRAPH, task="rating", neighbours=k).scorer
    assert_allclose(
        score_all_users(scorer, GRAPH), orient_matrix(predict_dense_ratings(orient_matrix(RATINGS), k)), atol=1e-4
    )


@pytest.mark.parametrize("name", ["user-knn", "item-knn"])
def test_an_unknown_id_gets_the_mean_of_the_known_side(name):
    scores = fit_named_model(name, GRAPH, task="rating").scorer.score_pairs(
        make_query(torch.tensor([3, -1, -1])), torch.tensor([-1, 2, -1])
    )
    assert_allclose(scores, [part[part > 0].mean() for part in (RATINGS[3], RATINGS[:, 2], RATINGS)], atol=1e-5)


def test_ranking_sums_the_cosines_of_neighbours():
    positives = make_random_matrix(2)
    graph = make_graph(positives)
    by_users, by_items = (
        score_all_users(fit_named_model(name, graph, neighbours=5).scorer, graph) for name in ("user-knn", "item-knn")
    )
    assert_allclose(by_users, keep_nearest(compute_cosines(positives), 5) @ positives, atol=1e-5)
    assert_allclose(by_items, positives @ keep_nearest(compute_cosines(positives.T), 5), atol=1e-5)


def test_equally_near_rows_are_taken_in_index_order():
    similar = find_nearest_rows(make_graph(np.ones((4, 2))).positive_matrix, 2)
    assert_allclose(to_dense(similar), [[0, 1, 1, 0], [1, 0, 1, 0], [1, 1, 0, 0], [1, 1, 0, 0]], atol=1e-6)
