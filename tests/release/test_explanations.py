"""The reasons that a release gives for a scorer that explains its own scores."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

from recpipe.core.dataset import Dataset, IdMap
from recpipe.core.events import Events
from recpipe.core.scorer import resize_scorer
from recpipe.data.edges import IdMaps
from recpipe.kernels.sparse import SparseMatrix
from recpipe.models.content.model import ContentScorer
from recpipe.models.sequence.matrices import build_identity
from recpipe.models.sequence.repeat import RepeatScorer
from recpipe.ranking.lists import ItemFilter
from recpipe.ranking.settings import ListRules
from recpipe.release.recommender import Recommender
from recpipe.release.visitors import VisitorQueries
from tests.support import make_graph

IDS = IdMaps(pl.Series("user", ["u0", "u1"]), pl.Series("item", ["a", "b", "c", "d"]))


def build_queries(scorer, **rules):
    """User u0 viewed item a and purchased item b."""
    graph = make_graph(np.array([[1.0, 1, 0, 0], [0, 0, 1, 1]]))
    events = Events.from_matrix(graph.positive_matrix, None, ("purchase", "view"))
    events = replace(events, types=torch.tensor([1, 0, 1, 1]))
    dataset = Dataset(IdMap(IDS.users.to_numpy()), IdMap(IDS.items.to_numpy()), graph, events)
    item_filter = ItemFilter(dataset.eligible_mask)
    recommender = Recommender(
        "model", "ranking", IDS, dataset, None, scorer, None, None, item_filter, ListRules(**rules)
    )
    return VisitorQueries(recommender, None)


def explain_all_items(queries):
    return queries.explain_lists(IDS.items.to_frame().with_columns(user=pl.lit("u0"), source=pl.lit("model")))


def test_own_items_are_explained_by_their_event_type_through_a_resized_scorer():
    scorer = RepeatScorer(build_identity(3, torch.device("cpu")), torch.zeros(3), None)
    queries = build_queries(resize_scorer(scorer, 3, 4), exclude_seen=False)
    assert explain_all_items(queries)["explanation"].to_list() == ["you viewed it", "you bought it", "trending", "new"]
    assert queries.recommend_from_items(pl.Series(["c"]), 1, True)["explanation"].item() == "in your history"


@pytest.mark.parametrize(
    ("block", "label", "expected_items"), [((), "a", ["a"]), (("a",), "an item in your history", [])]
)
def test_the_source_item_is_named_unless_it_is_blocked(block, label, expected_items):
    matrix = SparseMatrix.from_coordinates(torch.tensor([0, 1]), torch.tensor([2, 3]), None, (4, 4))
    scorer = ContentScorer(matrix, torch.zeros(4), torch.arange(4) == 3, 1.0)
    lists = explain_all_items(build_queries(scorer, block=block))
    assert lists["explanation"].to_list() == ["trending", "trending", f"similar to {label}", "new, and similar to b"]
    assert [source["item"] for source in lists["because"][2]] == expected_items
    assert lists["because"][3].to_list() == [{"item": "b", "title": None, "support": 1.0}]
