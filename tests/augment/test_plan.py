import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from recpipe.augment.neighbours import find_semantic_neighbours, find_structural_neighbours
from recpipe.augment.plan import compute_drop_rates, plan_augmentation
from recpipe.augment.settings import AugmentSettings
from recpipe.core.graph import Graph
from recpipe.kernels.runtime import seed_torch
from tests.augment.long_tail_data import make_long_tail_matrix
from tests.support import TOY, make_graph, make_random_matrix, to_dense


def make_connected_matrix():
    """Every item has an edge, so the head is exactly the first 40 of the 200 items."""
    matrix = make_long_tail_matrix()
    matrix[np.arange(200), np.arange(200)] = 1
    return matrix


def build_plan(graph, **settings):
    with seed_torch(0):
        return plan_augmentation(graph, torch.randn(graph.item_count, 4), AugmentSettings(clusters=3, **settings))


def test_drop_rates_of_the_toy_graph():
    graph = make_graph(TOY)
    rates = compute_drop_rates(graph, AugmentSettings(drop_rate=0.5))
    assert rates[graph.users == 2].tolist() == pytest.approx([0.5, 0.326911, 0], abs=1e-6)
    assert rates[graph.users == 4].tolist() == [0]
    assert compute_drop_rates(graph, AugmentSettings(drop_rate=1)).max() == pytest.approx(0.7)


def test_uniform_dropout_has_the_same_mean_and_undersampling_drops_only_head_edges():
    graph = make_graph(make_connected_matrix())
    adaptive, uniform, undersampled, none = (
        compute_drop_rates(graph, AugmentSettings(drop=drop, drop_rate=0.4))
        for drop in ("adaptive", "uniform", "undersample", "none")
    )
    assert_allclose(uniform, adaptive.mean())
    assert_allclose(undersampled, 0.4 * (graph.items < 40))
    assert not none.any()


def test_the_toy_graphs_last_item_has_one_structural_neighbour():
    head = torch.tensor([True, True, False, False])
    actual = to_dense(find_structural_neighbours(make_graph(TOY), ~head, head, 3, discounted=False))
    assert actual.tolist() == [[0, 0, 0, 0], [0, 0, 0, 0], [2, 1, 0, 0], [0, 1, 0, 0]]


def assert_contains_top_scores(actual, scores, size):
    assert_allclose(actual[actual > 0], scores[actual > 0], rtol=1e-4, atol=1e-6)
    assert_allclose(np.sort(actual)[:, -size:], np.sort(scores.clip(0))[:, -size:], rtol=1e-4, atol=1e-6)
    assert (actual > 0).sum(1).max() == size


@pytest.mark.parametrize("seed", range(3))
def test_discounted_structural_neighbours_equal_the_dense_formula(seed):
    matrix, tail = make_random_matrix(seed), torch.arange(30) >= 6
    by_user, by_item = (matrix.sum(side).clip(1) ** -0.5 for side in (1, 0))
    scores = (matrix * by_item).T @ (matrix * by_item * by_user[:, None]) * (1 - np.eye(30)) * tail.numpy()[:, None]
    actual = find_structural_neighbours(make_graph(matrix), tail, torch.ones_like(tail), 4, discounted=True)
    assert_contains_top_scores(to_dense(actual), scores, 4)


def test_semantic_neighbours_are_the_nearest_in_the_same_cluster():
    group, tail = torch.arange(30) % 3, torch.arange(30) >= 6
    with seed_torch(0):
        vectors = torch.eye(3)[group] + 0.1 + 0.05 * torch.randn(30, 3)
        actual = find_semantic_neighbours(vectors, tail, torch.ones_like(tail), 12, cluster_count=3)
    unit = torch.nn.functional.normalize(vectors)
    allowed = (group[:, None] == group) & tail[:, None] & ~torch.eye(30, dtype=torch.bool)
    assert_contains_top_scores(to_dense(actual), (unit @ unit.T * allowed).numpy(), 9)


def test_the_papers_form_links_tail_to_head_by_the_union_of_both_kinds():
    graph = make_graph(make_connected_matrix())
    plan = build_plan(graph, form="paper")
    items, neighbours = plan.get_added_pairs(graph)
    structural, semantic = (to_dense(links) > 0 for links in plan.added.values())
    assert items.min() >= 40 and neighbours.max() < 40
    assert structural.sum(1).max() == semantic.sum(1).max() == 3
    assert len(items) == (structural | semantic).sum() > max(structural.sum(), semantic.sum())
    assert build_plan(graph).get_added_pairs(graph)[1].max() >= 40


def test_a_setting_overrides_the_forms_default():
    settings = AugmentSettings(form="paper", neighbours=7)
    assert (settings.neighbours, settings.oversampling) == (7, 0)


def test_synthetic_items_are_mostly_a_tail_item_and_exclude_items_without_positives():
    matrix = make_connected_matrix() * 5
    matrix[:, 150:] /= 5  # seen, but rated low
    graph = make_graph(matrix, rated=True)
    plan = build_plan(graph, synthesis_rate=0.5)
    items, others, shares = plan.synthetic
    assert len(items.unique()) == round(0.5 * int((graph.popularity[40:] > 0).sum()))
    assert items.min() >= 40 and 0.5 < shares.min() < shares.max() <= 1
    assert torch.cat([items, others, *plan.get_added_pairs(graph)]).max() < 150


def test_a_huge_sparse_catalogue_needs_no_item_by_item_array():
    """Dense, these 200,000 items would take 160 GB."""
    items = torch.arange(200_000)
    ones = torch.ones(len(items))
    graph = Graph(100_000, 200_000, items // 2, items, ones, ones * torch.nan, ones.bool())
    actual, neighbours = build_plan(graph, semantic=False).get_added_pairs(graph)
    assert torch.equal(actual, items[40_000:]) and torch.equal(neighbours, actual ^ 1)
