from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from recpipe.augment import fine_tuning
from recpipe.augment.encoder import build_augmented_encoder
from recpipe.augment.plan import AugmentationPlan, SyntheticItems, plan_augmentation
from recpipe.augment.settings import AugmentSettings
from recpipe.augment.tail_search import TailParameters, search_tail_parameters
from recpipe.evaluation.summary import summarise_lists
from recpipe.evaluation.validation import RankingMetrics
from recpipe.kernels.runtime import seed_torch
from recpipe.kernels.sparse import SparseMatrix
from recpipe.kernels.spectrum import compute_spectrum
from recpipe.models.lightgcn.model import LightGCN
from recpipe.models.lr_gccf.model import LRGCCF
from recpipe.models.lr_gccf.settings import LRGCCFSettings
from recpipe.models.registry import MODELS
from recpipe.ranking.lists import recommend_items
from recpipe.training.context import FitContext
from recpipe.training.item_scale import ItemScale
from recpipe.training.loop import train_network
from recpipe.training.pairwise import TripleSampler
from recpipe.training.ranking import build_embedding_scorer, build_objective
from recpipe.training.settings import TrainingSettings
from tests.augment.long_tail_data import make_long_tail_matrix
from tests.support import (
    TOY,
    fit_named_model,
    make_dataset,
    make_graph,
    make_validation,
    normalise_dense,
    score_all_users,
    split_matrix,
    to_dense,
)

OFF = {"structural": False, "semantic": False, "drop": "none", "synthesis": False, "hard_negatives": False}
OFF |= {"oversampling": 0}
QUICK = {"dim": 8, "epochs": 12, "temperature": 0.2, "loss": "softmax"}
TRAIN, VALID = map(make_graph, split_matrix(make_long_tail_matrix()))
VALIDATION = make_validation(TRAIN, VALID)
AUGMENTABLE = [name for name, model in MODELS.items() if issubclass(model.settings_class, TrainingSettings)]
AUGMENTABLE = [name for name in AUGMENTABLE if MODELS[name].settings_class.augmentable]

# On the toy graph: i3 is linked to i1 and i2, u2's edge to i0 is always dropped, and one item is made of i3 and i0.
START = torch.randn(9, 3, generator=torch.Generator().manual_seed(0))
PLAN = AugmentationPlan(
    {"structural": SparseMatrix.from_coordinates(torch.tensor([3, 3]), torch.tensor([1, 2]), None, (4, 4))},
    (torch.arange(10) == 4).float(),
    SyntheticItems(torch.tensor([3]), torch.tensor([0]), torch.tensor([0.75])),
)


def build_toy_adjacency(training):
    positives = np.c_[TOY, TOY[:, 3]] if training else TOY.copy()
    positives[2, 0] = not training
    matrix = np.zeros((5 + positives.shape[1],) * 2)
    matrix[:5, 5:], matrix[8, [6, 7]] = positives, 3
    return matrix + matrix.T


def append_synthetic_item(rows):
    return np.r_[rows, [0.75 * rows[8] + 0.25 * rows[5]]]


@pytest.mark.parametrize("training", [True, False])
@torch.no_grad()
def test_messages_use_the_augmented_graph_and_serving_has_no_dropout_or_synthetic_items(training):
    graph, start = make_graph(TOY), append_synthetic_item(START.numpy()) if training else START.numpy()
    matrix = build_toy_adjacency(training)
    for backbone, expected in (
        (LightGCN(graph.positive_matrix, START, 1), (start + normalise_dense(matrix) @ start) / 2),
        (
            LRGCCF(graph.positive_matrix, START, LRGCCFSettings(name="lr-gccf", dim=3, layers=1)),
            np.c_[start, normalise_dense(matrix + np.eye(len(matrix))) @ start],
        ),
    ):
        encoder = build_augmented_encoder(backbone, graph, PLAN, AugmentSettings()).train(training)
        encoder.resample_edges()
        assert_allclose(encoder(), expected, atol=1e-6)


@torch.no_grad()
def test_without_message_passing_tail_vectors_rotate_to_neighbours_and_dropout_reduces_loss_weights():
    graph, start = make_graph(TOY), START.numpy()
    encoder = build_augmented_encoder(
        LightGCN(graph.positive_matrix, START, 0), graph, PLAN, AugmentSettings(form="paper")
    )
    assert_allclose(encoder(), append_synthetic_item(start), atol=1e-6)

    def normalise_vector(vector):
        return vector / np.linalg.norm(vector)

    turned = normalise_vector(
        normalise_vector(start[8]) + normalise_vector(normalise_vector(start[6]) + normalise_vector(start[7]))
    ) * np.linalg.norm(start[8])
    assert_allclose(encoder.eval()(), np.r_[start[:8], [turned]], atol=1e-6)
    assert_allclose(
        to_dense(encoder.compute_positive_weights())[2:4], [[0, 1.5, 1.5, 0, 0], [0, 2 / 3, 0, 2 / 3, 2 / 3]], atol=1e-6
    )


def test_oversampling_moves_a_users_weight_to_their_rarer_items():
    graph = make_graph(TOY)
    encoder = build_augmented_encoder(
        LightGCN(graph.positive_matrix, START, 1), graph, PLAN, AugmentSettings(oversampling=1)
    )
    weights = np.c_[TOY, TOY[:, 3]] / [4, 3, 2, 1, 1]
    assert_allclose(
        to_dense(encoder.compute_positive_weights()), weights * (TOY.sum(1) / weights.sum(1))[:, None], atol=1e-6
    )


def test_a_hard_negative_interpolates_the_positive_and_the_negative_item():
    graph, settings = make_graph(TOY), TrainingSettings(name="toy", loss="bpr", regularisation=0)
    with seed_torch(0), torch.no_grad():
        (loss,) = build_objective(
            LightGCN(graph.positive_matrix, START, 0), settings, graph.positive_matrix, max_positive_share=0.5
        )(None)
    with seed_torch(0):
        users, positive_items, negative_items = TripleSampler(
            graph.positive_matrix, settings.user_balance
        ).sample_triples(10)
        share = torch.rand(10, 1) / 2
    mixed = share * START[5 + positive_items] + (1 - share) * START[5 + negative_items]
    assert_allclose(loss, (START[users] * (mixed - START[5 + positive_items])).sum(1).exp().log1p().mean(), rtol=1e-5)


@cache
def fit_first_stage(name, **settings):
    model = MODELS[name].settings_class(name=name, **QUICK | settings)
    with seed_torch(0):
        spectrum = compute_spectrum(TRAIN.positive_matrix, *model.get_spectrum_spec("ranking"))
    return (
        model,
        fit_named_model(name, TRAIN, VALID, **QUICK | settings),
        FitContext(validation=VALIDATION, spectrum=spectrum),
    )


def run_galore(model, first, context, graph=TRAIN, **settings):
    settings = AugmentSettings(**{"clusters": 4} | settings)
    with seed_torch(0):
        plan = plan_augmentation(graph, first.scorer.item_vectors, settings)
    with seed_torch(0):
        return fine_tuning.fine_tune_galore(model, first, plan, settings, make_dataset(graph), context)


@pytest.mark.parametrize(
    ("name", "settings"),
    [(name, {}) for name in AUGMENTABLE]
    + [("lightgcn", {"loss": "bpr"}), ("gde", {"loss": "adaptive", "epochs": 60, "rank": 32, "dim": 32})],
)
def test_every_backbone_improves_the_tail_within_the_allowance_and_a_refit_reproduces_it(name, settings):
    model, first, context = fit_first_stage(name, **settings)
    galore = run_galore(model, first, context, allowance=0.05)
    before, after = (VALIDATION.measure_lists(result.scorer, 20) for result in (first, galore.fit))
    assert (before, after) == (galore.before, galore.after)
    assert after.tail_recall > before.tail_recall
    assert after.recall >= 0.95 * before.recall and after.ndcg >= 0.95 * before.ndcg
    assert len(galore.fit.scorer.item_vectors) == TRAIN.item_count
    again = run_galore(
        model, first, replace(context, validation=None, selected_hyperparameters=galore.fit.selected_hyperparameters)
    )
    assert_allclose(score_all_users(again.fit.scorer, TRAIN), score_all_users(galore.fit.scorer, TRAIN))


@pytest.mark.parametrize(("name", "settings"), [("lightgcn", {}), ("lr-gccf", {"loss": "bpr"}), ("sage", {})])
def test_with_all_augmentations_disabled_the_result_is_the_fine_tuned_backbone(name, settings):
    model, first, context = fit_first_stage(name, **settings)
    context = replace(context, validation=None, selected_hyperparameters={"strength": 1.0, "tilt": 0.0})
    with seed_torch(0):
        encoder, training = MODELS[name].import_implementation().build_backbone(model, make_dataset(TRAIN), context)
        encoder.load_state_dict(first.parameters)
        losses = build_objective(encoder, training, TRAIN.positive_matrix)
        train_network(
            encoder,
            lambda: losses(0.2),
            fine_tuning._build_schedule(training, first.selected_hyperparameters["epochs"], 0.3, AugmentSettings()),
        )
    expected = score_all_users(
        ItemScale.from_settings(training, first.selected_hyperparameters).scale_items(
            build_embedding_scorer(encoder, TRAIN), TRAIN
        ),
        TRAIN,
    )
    ours = score_all_users(run_galore(model, first, context, **OFF).fit.scorer, TRAIN)
    assert np.abs(ours - expected).max() < 0.02 * np.abs(score_all_users(first.scorer, TRAIN) - expected).max()


@pytest.mark.parametrize("switch", [*OFF, "two_stage"])
def test_each_augmentation_setting_changes_the_model(switch):
    model, first, context = fit_first_stage("lightgcn")
    context = replace(context, validation=None, selected_hyperparameters={"strength": 1.0, "tilt": 0.0})
    full, less = (
        run_galore(model, first, context, **settings).fit for settings in ({}, {switch: OFF.get(switch, False)})
    )
    assert not np.allclose(score_all_users(full.scorer, TRAIN), score_all_users(less.scorer, TRAIN), rtol=1e-3)


def test_stored_parameters_restore_a_model_with_random_features():
    model, first, context = fit_first_stage("gde", features="both", rank=16)
    with seed_torch(1):
        encoder, _ = (
            MODELS["gde"]
            .import_implementation()
            .build_backbone(
                model, make_dataset(TRAIN), replace(context, selected_hyperparameters=first.selected_hyperparameters)
            )
        )
    encoder.load_state_dict(first.parameters)
    assert_allclose(build_embedding_scorer(encoder, TRAIN).user_vectors, first.scorer.user_vectors)


def test_the_first_stage_is_served_when_validation_cannot_show_a_gain():
    model, first, context = fit_first_stage("lightgcn")
    only_head = make_validation(TRAIN, make_graph(split_matrix(make_long_tail_matrix())[1] * (np.arange(200) < 40)))
    for validation in (only_head, make_validation(TRAIN, TRAIN)):
        galore = run_galore(model, first, replace(context, validation=validation))
        assert galore.fit.scorer is first.scorer and not galore.fit.selected_hyperparameters["augmented"]


@pytest.mark.parametrize("matrix", [np.ones((1, 1)), np.ones((3, 3)), np.eye(4), TOY])
@pytest.mark.parametrize("form", ["improved", "paper"])
def test_tiny_graphs_give_finite_scores(matrix, form):
    graph = make_graph(matrix)
    first = fit_named_model("lightgcn", graph, **QUICK)
    context = FitContext(selected_hyperparameters={"strength": 1.0, "tilt": 0.0})
    galore = run_galore(
        MODELS["lightgcn"].settings_class(name="lightgcn", **QUICK), first, context, graph, form=form, drop_rate=1
    )
    assert np.isfinite(score_all_users(galore.fit.scorer, graph)).all()


def test_validation_metrics_equal_evaluation_metrics():
    scorer, truth, users = fit_first_stage("lightgcn")[1].scorer, VALIDATION.holdout.truth, VALIDATION.users
    reported = summarise_lists(
        recommend_items(scorer, make_dataset(TRAIN), users, 20, TRAIN.seen_matrix).items,
        users,
        truth,
        make_dataset(TRAIN),
        [20],
    )
    assert VALIDATION.measure_lists(scorer, 20)._asdict() == pytest.approx(
        {name: reported[f"{name}@20"].value for name in RankingMetrics._fields}
    )


@pytest.mark.parametrize(
    ("peak", "cost", "allowance", "expected"),
    [
        (0.0, 0.0, 0.0101, TailParameters(1, -0.1)),
        (0.0, 0.0, 0.0401, TailParameters(1, -0.2)),
        (0.3, 0.0, 0.0101, TailParameters(1, 0.2)),
        (-0.3, 0.0, 0.0101, TailParameters(1, -0.4)),
        (0.0, 0.015, 0.0101, TailParameters(0.5, -0.05)),
        (0.0, 0.1, 0.01, None),
    ],
)
def test_the_search_approaches_the_allowance_without_exceeding_it(peak, cost, allowance, expected):
    def compute_metrics(parameters):
        return RankingMetrics(
            1.0, 1 - (parameters.tilt - peak) ** 2 - cost * parameters.strength, 2 - parameters.tilt, 0.5, 0.5
        )

    assert search_tail_parameters(compute_metrics, RankingMetrics(1.0, 1.0, 1.0, 0.5, 0.5), allowance)[0] == expected


@pytest.mark.parametrize(
    ("tail_share", "coverage", "is_kept"), [(0.5, 0.6, True), (0.4, 0.6, False), (0.6, 0.4, False)]
)
def test_higher_tail_recall_is_rejected_if_tail_share_or_coverage_falls(tail_share, coverage, is_kept):
    before, after = RankingMetrics(1.0, 1.0, 0.1, 0.5, 0.5), RankingMetrics(1.0, 1.0, 0.2, tail_share, coverage)
    assert (search_tail_parameters(lambda parameters: after, before, 0.01)[0] is not None) == is_kept
