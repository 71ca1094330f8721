"""Rating-task behaviour of the graph networks and of all other rating models."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from pydantic import ValidationError

from recpipe.core.graph import Ratings
from recpipe.kernels.runtime import seed_torch
from recpipe.models.bias.model import BiasedFactorScorer
from recpipe.models.gnn import model as gnn
from recpipe.models.gnn import rating_training
from recpipe.models.gnn.settings import SAGESettings
from recpipe.models.gnn.snapshot_ensemble import reduce_rank
from recpipe.models.registry import MODELS
from recpipe.training.context import FitContext
from tests.support import (
    fit_named_model,
    make_dataset,
    make_graph,
    make_query,
    make_two_cluster_ratings,
    score_all_users,
    split_matrix,
)

NETWORKS = ("sage", "gcn", "gat", "gin")
RATERS = [name for name, model in MODELS.items() if "rating" in model.tasks and not model.settings_class.composite]
TRAIN, VALID = (make_graph(part, rated=True) for part in split_matrix(make_two_cluster_ratings(), seed=1))


def fit_briefly(name, graph, epochs=4):
    settings = {"epochs": epochs} if name in NETWORKS else {}
    return fit_named_model(name, graph, task="rating", hyperparameters={"exposure": 0}, **settings).scorer


def compute_test_error(scorer):
    return float((scorer.score_pairs(make_query(VALID.users), VALID.items) - VALID.ratings).square().mean().sqrt())


@pytest.mark.parametrize("name", NETWORKS)
def test_a_network_is_more_accurate_than_biases_alone(name):
    assert (
        compute_test_error(fit_named_model(name, TRAIN, VALID, "rating").scorer)
        < 0.7
        < 1.3
        < compute_test_error(fit_briefly("bias", TRAIN))
    )


@pytest.mark.parametrize("name", NETWORKS)
def test_changing_a_masked_rating_leaves_that_steps_predictions_unchanged(name):
    batch = torch.arange(0, len(TRAIN.users), 5)

    def predict_batch(swapped):
        ratings = TRAIN.ratings.clone()
        ratings[swapped] = ratings[swapped.flip(0)]  # preserves the mean and the standard deviation
        task = rating_training.RatingTask.from_graph(replace(TRAIN, ratings=ratings), None, 0)
        with seed_torch(0):
            network = gnn.build_rating_network(MODELS[name].settings_class(name=name, layers=2), task.links, 8)
            return rating_training.predict_masked_ratings(
                rating_training.RatingPredictor(network, torch.zeros_like(task.biases), 8), task, batch, len(batch)
            )

    assert torch.equal(predict_batch(batch), predict_batch(batch[:0]))
    assert not torch.equal(predict_batch(batch + 1 - 5 * (batch == batch[-1])), predict_batch(batch[:0]))


def test_imputed_ratings_are_low_weight_targets_and_never_edges():
    estimates = Ratings(VALID.users, VALID.items, torch.ones_like(VALID.ratings))
    context = FitContext("rating", imputed_ratings=estimates)
    with_them, without = (
        rating_training.RatingTask.from_graph(TRAIN, estimates, 0.1),
        rating_training.RatingTask.from_graph(TRAIN, None, 0.1),
    )
    assert torch.equal(with_them.links.weights, without.links.weights)
    assert (with_them.mean, with_them.rating_std) == (without.mean, without.rating_std)

    def compute_mean_prediction(weight):
        with seed_torch(0):
            scorer = gnn.fit_model(
                SAGESettings(name="sage", epochs=10, estimate_weight=weight), make_dataset(TRAIN), context
            ).scorer
        return float(scorer.score_pairs(make_query(VALID.users), VALID.items).mean())

    assert compute_mean_prediction(1) < compute_mean_prediction(0.1) - 0.1 < compute_mean_prediction(0) - 0.1


@pytest.mark.parametrize("name", RATERS)
@pytest.mark.parametrize(("factor", "shift"), [(2.5, -2.5), (0.5, 0), (100, -300)], ids=["0-10", "halves", "signed"])
def test_predictions_follow_the_scale(name, factor, shift):
    rescaled = fit_briefly(name, replace(TRAIN, ratings=TRAIN.ratings * factor + shift))
    expected = score_all_users(fit_briefly(name, TRAIN), TRAIN)
    assert abs((score_all_users(rescaled, TRAIN) - shift) / factor - expected).mean() < 0.01


@pytest.mark.parametrize("name", RATERS)
@pytest.mark.parametrize("value", [0.0, 3.7])
def test_constant_ratings_are_predicted_exactly(name, value):
    graph = replace(TRAIN, ratings=torch.full_like(TRAIN.ratings, value))
    assert_allclose(score_all_users(fit_briefly(name, graph), graph), value, atol=1e-6)


@pytest.mark.parametrize("name", RATERS)
def test_blank_ratings_are_not_zeros(name):
    graph = replace(TRAIN, ratings=TRAIN.ratings.where(TRAIN.items % 3 != TRAIN.users % 3, torch.nan))
    scores = fit_briefly(name, graph, epochs=20).score_pairs(make_query(graph.users), graph.items)
    assert float(scores.mean()) == pytest.approx(float(graph.rated.values.mean()), abs=0.2)


@pytest.mark.parametrize("name", RATERS)
def test_unknown_ids_get_a_rating_near_the_mean(name):
    scores = fit_briefly(name, TRAIN, epochs=20).score_pairs(
        make_query(torch.tensor([-1, 0, -1])), torch.tensor([0, -1, -1])
    )
    assert ((scores > 2) & (scores < 4.3)).all()  # the two clusters have ratings 1.5 and 4.5


def test_a_refit_on_the_same_rows_repeats_a_fit_that_stopped_early():
    misleading = replace(VALID, ratings=6 - VALID.ratings)
    first = fit_named_model("sage", TRAIN, misleading, "rating")
    assert first.selected_hyperparameters["epochs"] < first.history[-1].epoch < 30
    again = fit_named_model("sage", TRAIN, task="rating", hyperparameters=first.selected_hyperparameters)
    assert_allclose(score_all_users(again.scorer, TRAIN), score_all_users(first.scorer, TRAIN), atol=1e-2)


def test_validation_without_ratings_trains_to_the_end():
    blank = replace(VALID, ratings=VALID.ratings * torch.nan)
    assert fit_named_model("sage", TRAIN, blank, "rating", epochs=3).selected_hyperparameters["epochs"] == 3


def test_rank_reduction_preserves_low_rank_products():
    with seed_torch(0):
        users, items = torch.randn(30, 4) @ torch.randn(4, 20), torch.randn(25, 20)
        narrow = reduce_rank(BiasedFactorScorer(0.0, torch.zeros(30), torch.zeros(25), users, items), 6)
    assert narrow.user_vectors.shape == (30, 6)
    assert_allclose(narrow.user_vectors @ narrow.item_vectors.T, users @ items.T, atol=1e-3)


@pytest.mark.parametrize("task", ["rating", "ranking"])
@pytest.mark.parametrize(
    "settings", [{"layers": 0}, {"layers": 3}, {"aggregation": "mean"}, {"neighbours": 5}], ids=str
)
def test_each_setting_changes_the_model(task, settings):
    default, changed = (
        fit_named_model("sage", TRAIN, VALID, task, epochs=3, dim=8, **overrides).scorer for overrides in ({}, settings)
    )
    assert np.isfinite(score_all_users(changed, TRAIN)).all()
    assert not np.allclose(score_all_users(changed, TRAIN), score_all_users(default, TRAIN))


@pytest.mark.parametrize("name", ["sage", "gat"])  # fixed link weights, and learned ones
def test_training_on_two_threads_is_deterministic(name):
    graph, threads = make_graph(make_two_cluster_ratings(users=600, items=200), rated=True), torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        fits = [
            fit_named_model(name, graph, task="rating", hyperparameters={"exposure": 0}, epochs=1, folds=2)
            for _ in range(2)
        ]
        assert_array_equal(*(score_all_users(fitted.scorer, graph) for fitted in fits))
    finally:
        torch.set_num_threads(threads)


def test_only_sage_samples_neighbours():
    with pytest.raises(ValidationError, match="neighbours"):
        MODELS["gcn"].settings_class(name="gcn", neighbours=5)
