from dataclasses import dataclass

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from recpipe.core.scorer import HistoryScorer, ItemScorer, Scorer
from recpipe.ranking.lists import ItemFilter
from recpipe.ranking.top_k import CategoryCap
from recpipe.ranking.visitors import compute_supports, recommend_to_visitor, resolve_visitor_model
from tests.support import (
    TOY,
    fit_named_model,
    make_dataset,
    make_graph,
    make_two_cluster_ratings,
    score_all_users,
    split_matrix,
    to_dense,
)

TRAIN, VALID = (make_graph(part, rated=True) for part in split_matrix(make_two_cluster_ratings()))
TRAIN.weights.copy_(1 + TRAIN.items % 3)
DATASET, ITEMS = make_dataset(TRAIN), torch.arange(TRAIN.item_count)
FILTER = {"order": 8, "flatness": 2, "degree_power": 0.3, "rank": 4, "ideal_weight": 0.5}


def fit_visitor_model(name, task="ranking", **settings):
    return resolve_visitor_model(fit_named_model(name, TRAIN, VALID, task, **settings).scorer, DATASET)


def compute_all_supports(model):
    return compute_supports(model, DATASET, ITEMS, torch.ones(len(ITEMS)), ITEMS).numpy()


@pytest.mark.parametrize(
    ("name", "settings"),
    [("ease", {}), ("item-knn", {"neighbours": 9}), ("spectral", FILTER), ("spectral", {"variant": "gf-cf"})],
)
def test_exact_supports_sum_to_the_models_scores(name, settings):
    scorer = fit_named_model(name, TRAIN, VALID, **settings).scorer
    model, scores = resolve_visitor_model(scorer, DATASET), score_all_users(scorer, TRAIN)
    assert model.is_exact and model.is_linear
    assert_allclose(to_dense(TRAIN.positive_matrix) @ compute_all_supports(model), scores, atol=3e-3 * scores.max())


@pytest.mark.parametrize(
    ("name", "task", "settings"),
    [
        ("spectral", "ranking", FILTER),
        ("lightgcn", "ranking", {"epochs": 10, "temperature": 0.2}),
        ("user-knn", "ranking", {}),
        ("item-knn", "rating", {}),
    ],
)
def test_a_visitors_scores_are_the_sums_of_the_supports(name, task, settings):
    model, history = fit_visitor_model(name, task, **settings), torch.tensor([5, 1, 3])
    assert model.is_exact == (name == "spectral")
    items, scores, _ = recommend_to_visitor(model, DATASET, history, 10, False, ItemFilter(DATASET.eligible_mask))
    assert_allclose(scores, compute_all_supports(model)[history].sum(0)[items], atol=1e-4)
    assert (items % 2 == 1).all()


@pytest.mark.parametrize(("name", "task"), [("popular", "ranking"), ("bias", "rating")])
def test_an_unpersonalised_model_has_no_visitor_model(name, task):
    assert fit_visitor_model(name, task) is None


def test_a_composite_scorer_uses_a_members_supports_as_an_approximation():
    @dataclass(frozen=True)
    class SumScorer(Scorer):
        members: tuple

        def score_all_items(self, query):
            return sum(member.score_items(query) for member in self.members)

    ease = fit_named_model("ease", TRAIN, VALID).scorer
    model = resolve_visitor_model(SumScorer((ItemScorer(TRAIN.popularity), ease)), DATASET)
    assert not model.is_exact
    assert_allclose(compute_all_supports(model), ease.weights)


@pytest.mark.parametrize(
    ("is_linear", "expected_items", "expected_is_personal"),
    [(True, [3, 0], [True, False]), (False, [3, 2], [True] * 2)],
)
def test_the_fallback_fills_a_list_under_the_same_category_cap(is_linear, expected_items, expected_is_personal):
    class ConstantScorer(HistoryScorer):
        def score_all_items(self, query):
            return torch.tensor([[-3.0, -2.0, -1.0, 1.0]])

    dataset, model = make_dataset(make_graph(TOY)), ConstantScorer().get_visitor_model()._replace(is_linear=is_linear)
    item_filter = ItemFilter(dataset.eligible_mask, CategoryCap(torch.tensor([1, 2, 1, 2]), max_count=1))
    items, _, is_personal = recommend_to_visitor(model, dataset, torch.tensor([1]), 4, False, item_filter)
    assert (items.tolist(), is_personal.tolist()) == (expected_items, expected_is_personal)


def test_a_nonlinear_support_is_the_gain_over_an_empty_history():
    class OffsetScorer(HistoryScorer):
        def score_all_items(self, query):
            return query.history.to_dense_transpose().T - 5

    assert_allclose(compute_all_supports(OffsetScorer().get_visitor_model()), np.eye(len(ITEMS)))
