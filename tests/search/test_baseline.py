"""The simple baselines, and the list length at which validation compares models with them."""

from dataclasses import replace

import numpy as np
import torch

from recpipe.models.popular.model import build_baseline, list_variants, select_baseline
from recpipe.models.popular.settings import BaselineVariant
from tests.support import (
    TOY,
    fit_named_model,
    make_graph,
    make_two_cluster_ratings,
    make_validation,
    score_all_users,
    split_matrix,
)


def test_half_lives_depend_on_the_time_span_and_own_items_require_repeats():
    graph = make_graph(TOY)
    assert list_variants(graph, allow_repeats=False) == [BaselineVariant()]
    assert [variant.name for variant in list_variants(graph, True)] == ["popular", "own items, then popular"]
    for span_days, expected in ((365, 256), (3, 2)):
        dated = replace(graph, ages=torch.linspace(0, span_days, len(graph.users)))
        assert list_variants(dated, False)[1:3] == [BaselineVariant(expected), BaselineVariant(expected / 2)]


def test_validation_selects_the_half_life_and_a_refit_reuses_it():
    train = np.zeros((10, 4))
    train[:6, 0] = train[:2, 1] = train[6:, 2] = 1
    graph = make_graph(train)
    graph = replace(graph, ages=torch.where(graph.items == 1, 0.0, 100.0))
    for item, expects_decay in ((0, False), (1, True)):
        valid = make_graph(np.outer(np.arange(10) >= 6, np.arange(4) == item))
        selected = select_baseline(graph, make_validation(graph, valid))
        assert bool(selected.selected_hyperparameters["popularity_half_life_days"]) == expects_decay
        refitted = fit_named_model("popular", graph, hyperparameters=selected.selected_hyperparameters, strongest=True)
        assert score_all_users(refitted.scorer, graph)[6].argmax() == item


def test_own_items_rank_first_by_weight_and_popularity_orders_the_rest():
    graph = make_graph(TOY)
    graph = replace(graph, weights=torch.where(graph.items == 3, 2.0, 1.0))
    scores = score_all_users(build_baseline(graph, BaselineVariant(own_items_first=True)), graph)
    assert (-scores[3]).argsort().tolist() == [3, 1, 0, 2]


def test_validation_lists_are_shorter_than_the_catalogue():
    train, valid = map(make_graph, split_matrix(make_two_cluster_ratings()))
    validation = make_validation(train, valid)
    assert validation.k < train.item_count - train.seen_matrix.row_counts.max()
    assert 0 < validation.measure_lists(fit_named_model("popular", train).scorer, validation.k).tail_recall < 1
