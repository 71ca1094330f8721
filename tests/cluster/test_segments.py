import random

import numpy as np
import pytest
import torch
from sklearn.cluster import KMeans

from recpipe.cluster.correction import ClusterCorrectedScorer, fit_correction
from recpipe.cluster.genetic import compute_adaptive_rate, evolve_centres, recombine_centres
from recpipe.cluster.kmeans import update_centres
from recpipe.cluster.segments import Segments, assign_new_nodes, cluster_points, find_typical_items
from recpipe.cluster.settings import ClusterSettings
from recpipe.cluster.shortlist import SegmentShortlistScorer
from recpipe.core.scorer import ItemScorer
from recpipe.kernels.runtime import seed_torch
from recpipe.ranking.lists import recommend_items
from recpipe.ranking.top_k import NO_ITEM
from tests.support import make_dataset, make_graph, make_query, make_two_cluster_ratings, split_matrix

PARITY = Segments(torch.arange(120) % 2, torch.arange(60) % 2)


@pytest.fixture(autouse=True)
def _seed_generator():
    torch.manual_seed(0)


def make_gaussian_clusters(rows=1500):
    return torch.randn(12, 6)[torch.arange(rows) % 12] * 2 + torch.randn(rows, 6)


def test_four_points_on_a_line_have_the_known_optimum():
    centres, history = evolve_centres(torch.tensor([[0.0], [1], [10], [11]]), 2, 6, 5)
    assert (sorted(centres.flatten().tolist()), history[-1][0]) == ([0.5, 10.5], pytest.approx(1))


def test_the_best_sum_of_squares_never_rises():
    best = [sse for sse, _ in evolve_centres(make_gaussian_clusters(), 8, 10, 15)[1]]
    assert best == sorted(best, reverse=True) and best[-1] < best[0]


def test_clustering_a_sample_matches_the_error_of_scikit_learn():
    points = make_gaussian_clusters()
    clustering = cluster_points(points, ClusterSettings(clusters=12, sample=400))
    assert (
        float((points - clustering.centres[clustering.labels]).square().sum())
        < 1.005 * KMeans(12, n_init=10, random_state=0).fit(points).inertia_
    )


def test_clustering_depends_on_the_seed_and_preserves_pythons_random_state():
    points, state, labels = make_gaussian_clusters(300), random.getstate(), []
    for _ in range(2):
        with seed_torch(3):
            labels.append(cluster_points(points, ClusterSettings(generations=3)).labels)
    assert torch.equal(*labels) and random.getstate() == state


@pytest.mark.parametrize("method", ["genetic", "kmeans"])
@pytest.mark.parametrize(("points", "count"), [(torch.eye(3), 3), (torch.ones(5, 2), 1), (torch.zeros(1, 2), 1)])
def test_more_clusters_than_distinct_points_are_capped(method, points, count):
    clustering = cluster_points(points, ClusterSettings(method=method, clusters=10, generations=2))
    assert (len(clustering.centres), clustering.labels.unique().tolist()) == (count, list(range(count)))


def test_crossover_matches_centres_whatever_their_order():
    parent = torch.randn(2, 6, 3)
    for child in recombine_centres(parent, parent.flip(1)):
        torch.testing.assert_close(child, parent)


def test_rates_fall_only_above_the_mean_fitness():
    assert [compute_adaptive_rate((0.9, 0.6), fitness, 2, 4) for fitness in (1, 2, 3, 4)] == pytest.approx(
        [0.9, 0.9, 0.75, 0.6]
    )
    assert compute_adaptive_rate((0.9, 0.6), 2, 2, 2) == 0.9


def test_an_empty_cluster_is_moved_onto_a_far_point():
    assert update_centres(torch.tensor([[0.0], [0], [9]]), torch.tensor([[[0.0], [100]]]))[0].flatten().tolist() == [
        3,
        9,
    ]


def test_new_nodes_join_their_neighbours_segment_and_existing_labels_are_unchanged():
    labels = PARITY.users.clone()
    labels[:20] = NO_ITEM
    assert torch.equal(assign_new_nodes(labels, make_graph(make_two_cluster_ratings() > 3).seen_matrix), PARITY.users)


def test_typical_items_belong_to_the_segments_cluster():
    for typical in find_typical_items(make_graph(make_two_cluster_ratings(), rated=True), PARITY):
        assert (typical % 2 == torch.arange(2)[:, None]).all()


def test_correction_is_the_shrunk_mean_residual_and_skips_unknown_ids():
    train, valid = split_matrix(make_two_cluster_ratings())
    flat = ItemScorer(torch.full((60,), 3.0))
    offsets, weight = fit_correction(
        flat, make_dataset(make_graph(train, rated=True)), PARITY, make_graph(valid, rated=True).rated
    )
    cells = [[valid[a::2, b::2][valid[a::2, b::2] > 0] - 3 for b in range(2)] for a in range(2)]
    assert weight == 1
    np.testing.assert_allclose(offsets, [[cell.sum() / (len(cell) + 20) for cell in row] for row in cells], rtol=1e-5)
    corrected = ClusterCorrectedScorer(flat, PARITY, offsets)
    scores = corrected.score_pairs(make_query(torch.tensor([0, -1])), torch.tensor([1, 1]))
    assert scores.tolist() == [corrected.score_items(make_query(torch.tensor([0])))[0, 1], 3]


def test_a_correction_of_pure_noise_is_given_no_weight():
    rng = np.random.default_rng(0)
    train, valid = (make_graph(part, rated=True) for part in split_matrix(rng.integers(1, 6, (120, 60)), 0.5))
    segments = Segments(torch.arange(120) % 10, torch.arange(60) % 10)
    offsets, weight = fit_correction(ItemScorer(torch.full((60,), 3.0)), make_dataset(train), segments, valid.rated)
    assert weight == 0 and not offsets.any()


def recommend_by_cluster(scores, item_segments, seen_items, k):
    graph = make_graph([np.isin(np.arange(len(scores)), seen_items), np.ones(len(scores))])
    segments = Segments(torch.zeros(2, dtype=torch.long), torch.tensor(item_segments))
    scorer = SegmentShortlistScorer.from_segments(
        ItemScorer(torch.tensor(scores)), make_dataset(graph), segments, graph.seen_matrix, k
    )
    return scorer, recommend_items(scorer, make_dataset(graph), torch.tensor([0]), k, graph.seen_matrix).items[
        0
    ].tolist()


@pytest.mark.parametrize(("seen_count", "expected_segments"), [(1, [0]), (26, [0, 1])])
def test_cluster_lists_take_segments_until_there_are_enough_unseen_items(seen_count, expected_segments):
    scorer, _ = recommend_by_cluster(np.arange(90.0, 0, -1, "f4"), np.arange(90) // 30, range(seen_count), k=1)
    candidates = scorer.score_items(make_query(torch.tensor([0])))[0].isfinite().nonzero().squeeze(1)
    assert (candidates // 30).unique().tolist() == expected_segments


@pytest.mark.parametrize("new_item_count", [0, 60])
def test_low_scoring_new_items_in_the_best_segment_do_not_change_cluster_lists(new_item_count):
    scores = [9.0] * 30 + [5.0] * 30 + [0.0] * new_item_count
    _, items = recommend_by_cluster(scores, [0] * 30 + [1] * 30 + [0] * new_item_count, [0], k=3)
    assert items == [1, 2, 3]


def test_cluster_lists_include_every_segment_that_holds_a_top_item():
    _, items = recommend_by_cluster([1.0, 9.0] + [2.0] * 28 + [8.0] + [0.0] * 29, np.arange(60) // 30, [0], k=2)
    assert items == [1, 30]


def test_typical_items_exclude_items_with_too_few_users():
    matrix = np.zeros((400, 4))
    matrix[:1, 0], matrix[:2, 1], matrix[:3, 2], matrix[:40, 3] = 1, 1, 1, 1
    segments = Segments(torch.zeros(400, dtype=torch.long), torch.zeros(4, dtype=torch.long))
    by_user_segment, by_item_segment = find_typical_items(make_graph(matrix), segments)
    assert by_user_segment.tolist() == [[3, NO_ITEM, NO_ITEM, NO_ITEM]]  # item 2 has less than 1% of the segment
    assert by_item_segment.tolist() == [[3, 2, NO_ITEM, NO_ITEM]]


def test_rows_outside_the_fit_mask_are_assigned_but_move_no_centre():
    points = torch.tensor([[0.0], [0], [1], [1]] + [[50.0]] * 100)
    clustering = cluster_points(points, ClusterSettings(method="kmeans", clusters=2), fit_mask=points[:, 0] < 50)
    assert clustering.centres.flatten().tolist() == [1, 0]
    assert clustering.labels.tolist() == [1, 1] + [0] * 102
