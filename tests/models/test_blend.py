from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from recpipe.core.scorer import EmbeddingScorer, FunctionScorer
from recpipe.models.blend import model
from recpipe.models.blend.settings import BlendSettings
from recpipe.training.context import FitContext
from tests.support import make_dataset, make_graph, make_validation, score_all_users

USERS, ITEMS = 400, 120
RNG = np.random.default_rng(0)


def make_random_scorer():
    return EmbeddingScorer(*(torch.tensor(RNG.normal(size=(n, 4)), dtype=torch.float32) for n in (USERS, ITEMS)))


FIRST, SECOND, NOISE = make_random_scorer(), make_random_scorer(), make_random_scorer()
TRAIN = make_graph(RNG.random((USERS, ITEMS)) < 0.05)


def sample_positives(logits):
    """Sample eight held-out positives per user from the softmax of `logits`."""
    order = np.argsort(-(logits + RNG.gumbel(size=logits.shape)), 1)
    return make_graph(np.argsort(order, 1) < 8)


def fit_blend(members, valid=None, graph=TRAIN, task="ranking", hyperparameters=None, **settings):
    chosen = BlendSettings(name="blend", members=["popular"] * len(members), **settings)
    return model.fit_model(
        chosen,
        make_dataset(graph),
        FitContext(task, valid and make_validation(graph, valid), hyperparameters or {}, dependencies=members),
    )


def standardise_scores(scorer):
    scores = score_all_users(scorer, TRAIN)
    return scores / scores.std(1, keepdims=True)


def test_weights_recover_the_generating_mixture_and_exclude_a_noise_member():
    fit = fit_blend(
        [FIRST, NOISE, SECOND], sample_positives(1.4 * standardise_scores(FIRST) + 0.6 * standardise_scores(SECOND))
    )
    assert_allclose(fit.selected_hyperparameters["weights"], [0.7, 0, 0.3], atol=0.06)
    assert fit.selected_hyperparameters["weights"][1] == 0 and fit.selected_hyperparameters["trend"] == 0
    refit = fit_blend([FIRST, NOISE, SECOND], hyperparameters=fit.selected_hyperparameters)
    assert_allclose(score_all_users(refit.scorer, TRAIN), score_all_users(fit.scorer, TRAIN))


def test_a_members_scale_does_not_matter_and_vectors_give_the_same_scores_as_a_sum():
    scaled_member = FunctionScorer(lambda query: SECOND.score_items(query) * (1 + query.user_indices[:, None]) * 100)
    merged, summed = (
        fit_blend([FIRST, member], weights=[3, 1], popularity=0.2).scorer for member in (SECOND, scaled_member)
    )
    assert merged.get_embeddings() and not summed.get_embeddings()
    assert_allclose(score_all_users(merged, TRAIN), score_all_users(summed, TRAIN), atol=1e-4)


@pytest.mark.parametrize(("fashion", "rises"), [(1.0, True), (-1.0, False)])
def test_the_trend_weight_favours_rising_items_and_is_never_negative(fashion, rises):
    new = np.arange(ITEMS) % 4 == 0
    dated = replace(TRAIN, ages=torch.tensor(np.where(new[TRAIN.items], 0.0, 90.0)).float())
    trend = fit_blend(
        [FIRST], sample_positives(standardise_scores(FIRST) + fashion * new), dated
    ).selected_hyperparameters["trend"]
    assert trend > 0.1 if rises else trend == 0


def test_rating_weights_are_those_of_least_squares():
    truth = RNG.uniform(2, 4, (USERS, ITEMS))
    predictions = [torch.tensor(truth + RNG.normal(0, noise_std, truth.shape)).float() for noise_std in (0.1, 0.2)]
    is_observed = RNG.random(truth.shape) < 0.5
    train, valid = (
        make_graph(is_observed * RNG.integers(1, 6, truth.shape), rated=True),
        make_graph(truth * ~is_observed, rated=True),
    )
    fit = fit_blend(
        [FunctionScorer(lambda query, guess=guess: guess[query.user_indices]) for guess in predictions],
        valid,
        train,
        "rating",
    )
    assert_allclose(fit.selected_hyperparameters["weights"], [0.8, 0.2], atol=0.02)  # inverse to the variances
    assert_allclose(
        score_all_users(fit.scorer, train),
        np.average(predictions, 0, fit.selected_hyperparameters["weights"]),
        atol=1e-5,
    )
