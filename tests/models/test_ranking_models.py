"""Each ranking model against its dense formula."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from recpipe.evaluation.smoothing import compute_cosine_moments
from recpipe.kernels.spectrum import compute_spectrum
from recpipe.models.gde.model import SpectralSide
from recpipe.models.gde.settings import GDESettings
from recpipe.models.lightgcn.model import LightGCN
from recpipe.models.lr_gccf.model import LRGCCF
from recpipe.models.lr_gccf.settings import LRGCCFSettings
from recpipe.models.spectral.graph_filter import compute_chebyshev_coefficients
from tests.support import (
    TOY,
    fit_named_model,
    make_graph,
    make_random_matrix,
    make_two_cluster_ratings,
    make_validation,
    normalise_dense,
    score_all_users,
    split_matrix,
)

JOINED = np.block([[np.zeros((5, 5)), TOY], [TOY.T, np.zeros((4, 4))]])
START = torch.randn(9, 3, generator=torch.Generator().manual_seed(0))
TRAIN, VALID = (make_graph(part) for part in split_matrix(make_two_cluster_ratings() > 3))


def compute_dense_hops(operator, count):
    return [np.linalg.matrix_power(operator, hop) @ START.numpy() for hop in range(count + 1)]


@torch.no_grad()
def test_lightgcn_is_the_mean_of_its_hops():
    assert_allclose(
        LightGCN(make_graph(TOY).positive_matrix, START, 3)(),
        np.mean(compute_dense_hops(normalise_dense(JOINED), 3), 0),
        atol=1e-6,
    )


@torch.no_grad()
@pytest.mark.parametrize("layers", [0, 3])
@pytest.mark.parametrize("residual", [True, False])
def test_lr_gccf_sums_the_scores_of_its_layers(layers, residual):
    settings = LRGCCFSettings(name="lr-gccf", dim=3, layers=layers, residual=residual)
    output = LRGCCF(make_graph(TOY).positive_matrix, START, settings)()
    used = compute_dense_hops(normalise_dense(JOINED + np.eye(9)), layers)[0 if residual else -1 :]
    assert_allclose(output @ output.T, sum(layer @ layer.T for layer in used), atol=1e-5)


@torch.no_grad()
def test_deep_layers_oversmooth_the_embeddings():
    layers = LRGCCF(
        make_graph(TOY).positive_matrix, START, LRGCCFSettings(name="lr-gccf", dim=3, layers=12)
    ).compute_layers()
    assert compute_cosine_moments(layers[-1][:5])[1] < compute_cosine_moments(layers[0][:5])[1] / 3


def build_gde_side(**settings):
    spectrum = compute_spectrum(make_graph(TOY).positive_matrix, 3)
    return SpectralSide(spectrum.users, spectrum.values, GDESettings(name="gde", dim=3, **settings)), spectrum


@torch.no_grad()
@pytest.mark.parametrize("weighting", ["static", "attention"])
def test_gde_equals_the_dense_filter_up_to_scale(weighting):
    side, spectrum = build_gde_side(beta=2, weighting=weighting)
    side.weights.copy_(spectrum.users.T @ START[:5])
    values, vectors = (part[..., -3:] for part in np.linalg.eigh(normalise_dense(TOY) @ normalise_dense(TOY).T))
    expected = vectors * np.exp(2 * values) @ vectors.T @ START[:5].numpy()
    assert_allclose(side.eval()() / side().norm(), expected / np.linalg.norm(expected), atol=1e-4)


@torch.no_grad()
def test_gde_dropout_keeps_the_mean_of_dense_dropout_and_is_off_when_serving():
    torch.manual_seed(0)
    side, _ = build_gde_side(dropout=0.3)
    served = side.eval()()
    draws = torch.stack([side.train()() for _ in range(2000)])
    assert_allclose(draws.mean(0), 0.7 * served, atol=0.01)
    assert draws.std(0).min() > 0.01 and torch.equal(side.eval()(), served)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("lr-gccf", {"nonlinear": True}),
        ("lr-gccf", {"residual": False, "loss": "bpr"}),
        ("lightgcn", {"layers": 0, "init": "random"}),
        ("lightgcn", {"loss": "bpr", "negatives": 2, "batch_size": 1000}),
        ("gde", {"features": "both", "rank": 8, "loss": "adaptive", "dropout": 0.2}),
        ("gde", {"weighting": "attention"}),
        ("spectral", {"effort": "quick"}),
        ("spectral", {"effort": "thorough"}),
    ],
)
def test_variants_learn_the_two_clusters(model, settings):
    is_same_cluster = np.arange(120)[:, None] % 2 == np.arange(60) % 2
    best = np.argsort(-score_all_users(fit_named_model(model, TRAIN, VALID, **settings).scorer, TRAIN))[:, :10]
    assert np.take_along_axis(is_same_cluster, best, 1).mean() > 0.9


@pytest.mark.parametrize("features", ["rough", "middle"])
def test_low_frequencies_separate_the_clusters_better_than_other_frequencies(features):
    ndcg = make_validation(TRAIN, VALID).compute_ndcg
    assert ndcg(fit_named_model("gde", TRAIN, VALID, features=features, rank=4).scorer) < ndcg(
        fit_named_model("gde", TRAIN, VALID, rank=4).scorer
    )


def test_ease_has_its_known_scores():
    scores = score_all_users(fit_named_model("ease", make_graph(TOY), regularisation=1).scorer, make_graph(TOY))
    assert_allclose(scores[0], [0.421053, 0.363636, 0.444444, 0.2], atol=1e-5)


def test_chebyshev_coefficients_have_their_known_values():
    expected = [0.5, -0.492679, 0, -0.032332, 0, 0.021115, 0, -0.001107]
    assert_allclose(compute_chebyshev_coefficients(8, 1.5), expected, atol=1e-6)


@pytest.mark.parametrize("damping", [0, 10])
def test_chebycf_equals_its_polynomial_applied_to_the_eigenvalues(damping):
    matrix = make_random_matrix(3)
    graph, degree = make_graph(matrix), matrix.sum(0) + damping
    values, vectors = np.linalg.eigh(normalise_dense(matrix, damping).T @ normalise_dense(matrix, damping))
    response = np.polynomial.chebyshev.chebval(1 - 2 * values / values[-1], compute_chebyshev_coefficients(8, 1.5))
    response[-5:] += 0.2
    fitted = fit_named_model(
        "spectral",
        graph,
        order=8,
        flatness=1.5,
        degree_power=0.4,
        rank=5,
        ideal_weight=0.2,
        damping=damping,
        item_damping=damping,
    )
    expected = matrix * degree**-0.4 @ (vectors * response @ vectors.T) * degree**0.4
    assert_allclose(score_all_users(fitted.scorer, graph), expected, atol=3e-3)


def test_gf_cf_without_its_ideal_term_is_two_hops():
    graph = make_graph(TOY)
    fitted = fit_named_model("spectral", graph, variant="gf-cf", rank=0, damping=0, item_damping=0)
    assert_allclose(
        score_all_users(fitted.scorer, graph), TOY @ normalise_dense(TOY).T @ normalise_dense(TOY), atol=3e-3
    )


@pytest.mark.parametrize("model", ["spectral", "ease"])
def test_the_search_keeps_its_best_candidate_and_more_effort_tries_more(model):
    quick, thorough = (fit_named_model(model, TRAIN, VALID, effort=effort) for effort in ("quick", "thorough"))
    best = max(step.validation for step in thorough.history)
    assert make_validation(TRAIN, VALID).compute_ndcg(thorough.scorer) == pytest.approx(best, abs=1e-6)
    assert len(thorough.history) > len(quick.history) > 1
