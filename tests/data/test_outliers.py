import numpy as np
import polars as pl
import pytest
import torch

from recpipe.augment.neighbours import find_structural_neighbours
from recpipe.data.edges import IdMaps, merge_edges
from recpipe.data.outliers import subsample_outlier_users
from recpipe.evaluation.lists import get_tail_mask
from recpipe.impute.knn import impute_ratings
from recpipe.impute.settings import ImputeSettings
from recpipe.models.gnn.rating_training import RatingTask
from recpipe.ranking.lists import recommend_items
from recpipe.serialization.arrays import build_graph
from tests.support import fit_named_model, make_dataset, make_log, make_two_cluster_ratings

REAL_ITEM_COUNT, BOT_INDEX = 60, 120
EVENTS = make_log(make_two_cluster_ratings(), rated=True)
MAX_REAL_DEGREE = EVENTS["user"].value_counts()["count"].max()


def build_edges(events):
    events = events.with_columns(weight=pl.lit(None, pl.Float32), timestamp=pl.lit(None, pl.Datetime))
    ids = IdMaps.from_events(events)
    return merge_edges(events, ids, 3.5), ids


@pytest.fixture(scope="module")
def graph():
    """One bot gives the top rating to every even real item, and to 3,000 items that no other user has."""
    items = [f"i{item:03}" for item in range(0, REAL_ITEM_COUNT, 2)] + [f"x{item}" for item in range(3000)]
    events = pl.concat([EVENTS, pl.DataFrame({"user": "zbot", "item": items, "rating": 5.0})])
    return build_graph(*build_edges(events), torch.device("cpu"))


def test_an_outlier_is_learned_from_as_one_ordinary_user_and_keeps_its_seen_items(graph):
    assert 20 <= graph.positive_matrix.row_counts[BOT_INDEX] <= MAX_REAL_DEGREE
    assert (graph.rated.users == BOT_INDEX).sum() == graph.positive_matrix.row_counts[BOT_INDEX]
    assert (graph.rated.users != BOT_INDEX).sum() == EVENTS.height
    assert graph.seen_matrix.row_counts[BOT_INDEX] == 3030


@pytest.mark.parametrize(("degrees", "expected"), [([900], [900]), ([60, 900], [60, 900]), ([60, 901], [60, 60])])
def test_only_a_degree_above_fifteen_times_the_reference_is_subsampled(degrees, expected):
    edges, _ = build_edges(make_log(5 * (np.arange(901) < np.array(degrees)[:, None]), rated=True))
    assert subsample_outlier_users(edges).filter("liked")["user_index"].unique_counts().to_list() == expected


def test_an_outliers_items_do_not_fill_other_users_lists(graph):
    scorer = fit_named_model("user-knn", graph, neighbours=200).scorer
    items = recommend_items(scorer, make_dataset(graph), torch.arange(BOT_INDEX), 500, graph.seen_matrix).items
    assert (items >= REAL_ITEM_COUNT).sum(1).max() <= MAX_REAL_DEGREE
    assert not set(
        recommend_items(scorer, make_dataset(graph), torch.tensor([BOT_INDEX]), 10, graph.seen_matrix).items[0].tolist()
    ) & {0, 2, 4}


def test_an_outlier_does_not_dominate_structural_links(graph):
    is_liked = graph.popularity > 0
    links = find_structural_neighbours(graph, is_liked, is_liked, 5, discounted=True)
    assert (links.rows >= REAL_ITEM_COUNT).float().mean() < 0.5


def test_an_outlier_does_not_dominate_imputation_or_rating_targets(graph):
    estimates = impute_ratings(graph, ImputeSettings(method="knn"))
    assert 0 < len(estimates) <= 4 * MAX_REAL_DEGREE
    task = RatingTask.from_graph(graph, None, estimate_weight=0.0)
    assert (task.pairs[0] == BOT_INDEX).sum() <= MAX_REAL_DEGREE


def test_an_outliers_items_do_not_move_real_items_into_the_head(graph):
    assert (~get_tail_mask(graph)).sum() < REAL_ITEM_COUNT / 2
