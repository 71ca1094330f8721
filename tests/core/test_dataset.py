from datetime import UTC, datetime

import polars as pl
import pytest
import torch
from numpy.testing import assert_array_equal

from recpipe.core.dataset import NO_VALUE
from recpipe.core.events import NO_ORDER, NO_TIMESTAMP, NO_TYPE
from recpipe.core.query import VISITOR
from recpipe.core.scorer import FunctionScorer, resize_scorer
from recpipe.data.edges import IdMaps, compute_edge_weights, merge_edges
from recpipe.data.settings import GraphSettings
from recpipe.kernels.sparse import SparseMatrix
from recpipe.schemas.events import CLEAN
from recpipe.serialization.arrays import build_graph
from recpipe.serialization.dataset import build_dataset, extend_histories, serialize_dataset
from tests.support import score_all_users, to_dense

CPU, THRESHOLD = torch.device("cpu"), 3.5
SETTINGS = GraphSettings(weighting="log", half_life_days=2)
DAYS = [datetime(2024, 1, day, tzinfo=UTC) for day in range(1, 5)]
MICROSECONDS = [int(day.timestamp()) * 10**6 for day in DAYS]
LOG = pl.DataFrame(
    [
        ("u1", "b", None, 2.0, DAYS[1], "view"),
        ("u1", "b", None, -1.0, DAYS[3], "dislike"),
        ("u1", "c", 2.0, None, DAYS[1], "buy"),
        ("u1", "d", 5.0, None, DAYS[0], "buy"),
        ("u2", "c", None, 3.0, None, None),
        ("u2", "e", None, None, DAYS[2], "view"),
    ],
    list(pl.Schema(CLEAN).items())[:6],
    orient="row",
).with_columns(
    order_id=pl.Series(["x", None, "x", "y", "x", None]),
    price=pl.Series([2.5, None, 1, 4, None, None], dtype=pl.Float32),
    position=pl.Series([2, 3, 1, 0, 0, 1], dtype=pl.Int32),
    is_target=pl.col("event").eq_missing("buy"),
)
FEATURES = pl.DataFrame({"item": ["z", "e", "a", "b"], "category": ["toys", "toys", "books", "books"]})
IDS = IdMaps.from_events(LOG)


def derive_graph(log):
    return build_graph(compute_edge_weights(merge_edges(log, IDS, THRESHOLD), SETTINGS), IDS, CPU)


@pytest.fixture
def dataset():
    return build_dataset(IDS, derive_graph(LOG), THRESHOLD, LOG, FEATURES, SETTINGS)[1]


def test_events_are_in_time_order_and_ties_are_in_input_order(dataset):
    events = dataset.events
    assert events.offsets.tolist() == [0, 4, 6]
    assert dataset.items.ids[events.items].tolist() == ["d", "c", "b", "b", "c", "e"]
    assert events.timestamps.tolist()[3:] == [MICROSECONDS[3], NO_TIMESTAMP, MICROSECONDS[2]]
    assert events.amounts.tolist() == [1, 1, 2, -1, 3, 1]
    assert events.is_positive.tolist() == [True, False, True, False, True, True]
    assert events.is_target.tolist() == [True, False, False, False, False, False]
    assert events.orders.tolist() == [0, 1, 1, NO_ORDER, 4, NO_ORDER]
    assert events.prices.nan_to_num(0).tolist() == [4, 1, 2.5, 0, 0, 0]
    assert (events.type_names, events.types.tolist()) == (("buy", "dislike", "view"), [0, 0, 2, 1, NO_TYPE, 2])
    assert events.later_counts.tolist() == [3, 2, 1, 0, 1, 0]
    assert dataset.end_time == MICROSECONDS[3]


def test_new_items_follow_the_graphs_items(dataset):
    assert dataset.items.ids.tolist() == ["b", "c", "d", "e", "a", "z"] and dataset.graph.item_count == 4
    assert dataset.items.get_indices(["a", "unknown"]).tolist() == [4, -1]
    category = dataset.item_features["category"]
    assert (category.values.ids.tolist(), category.codes.tolist()) == (
        ["books", "toys"],
        [0, NO_VALUE, NO_VALUE, 1, 0, 1],
    )
    assert dataset.eligible_mask.tolist() == [False, True, True, True, True, True]  # the only edge of "b" is negative


def test_a_slice_has_the_graph_of_the_events_before_the_cutoff(dataset):
    sliced = dataset.slice_before(MICROSECONDS[2])
    expected = derive_graph(LOG.filter((pl.col("timestamp") < DAYS[2]).fill_null(True)))
    assert (len(sliced.events), sliced.end_time, sliced.graph.shape) == (4, MICROSECONDS[2], dataset.graph.shape)
    for name in ("users", "items", "weights", "ratings", "is_positive", "ages"):
        assert_array_equal(getattr(sliced.graph, name), getattr(expected, name))
    assert sliced.graph.popularity.tolist() == [1, 1, 1, 0]
    assert sliced.eligible_mask.all()  # "e" has no event yet, and the catalogue describes it


def test_stored_events_load_unchanged(dataset):
    tables = serialize_dataset(IDS.extend_with(FEATURES.with_columns(user=pl.lit("u1"))), dataset)
    reloaded = build_dataset(IDS, dataset.graph, THRESHOLD, tables["events"], tables["new_items"])[1]
    assert reloaded.items.ids.tolist() == dataset.items.ids.tolist()
    for name in (
        "offsets",
        "items",
        "timestamps",
        "amounts",
        "ratings",
        "types",
        "is_positive",
        "is_target",
        "orders",
        "prices",
    ):
        assert_array_equal(getattr(reloaded.events, name), getattr(dataset.events, name))


def test_a_query_holds_the_histories_of_its_rows(dataset):
    query = dataset.build_query(torch.tensor([0, 1, 0]))[1:]
    assert query.user_indices.tolist() == [1, 0] and query.timestamp == dataset.end_time
    assert (to_dense(query.history) > 0).tolist() == [[0, 1, 0, 1, 0, 0], [0, 0, 1, 0, 0, 0]]
    assert query.events.items.tolist() == [1, 3, 2, 1, 0, 0] and query.context_items is None


def test_a_resized_scorer_never_sees_or_lists_a_new_item(dataset):
    scorer = resize_scorer(FunctionScorer(lambda query: query.history.to_dense_transpose().T), 4, 6)
    history = SparseMatrix.from_coordinates(torch.tensor([0, 0]), torch.tensor([5, 2]), None, (1, 6))
    query = dataset.build_visitor_query(history)
    assert query.user_indices.tolist() == [VISITOR] and query.events.items.tolist() == [5, 2]
    assert scorer.score_items(query).tolist() == [[0, 0, 1, 0, -torch.inf, -torch.inf]]
    assert scorer.score_items(query, torch.tensor([[5, 2]])).tolist() == [[-torch.inf, 1]]
    assert_array_equal(score_all_users(scorer, dataset)[:, :4], to_dense(dataset.graph.positive_matrix))


def test_events_need_a_declaration():
    dataset = build_dataset(IDS, derive_graph(LOG))[1]
    with pytest.raises(AttributeError, match="uses_events"):
        _ = dataset.build_query(torch.tensor([0])).events
    with pytest.raises(ValueError, match="uses_events"):
        dataset.slice_before(0)


def test_seen_pairs_have_a_target_or_a_negative_event(dataset):
    assert to_dense(dataset.seen_matrix).tolist() == [[1, 1, 1, 0, 0, 0], [0] * 6]
    assert (to_dense(dataset.graph.target_matrix) > 0).tolist() == [[0, 0, 1, 0], [0] * 4]


def test_attribute_kinds_follow_the_column_types():
    features = FEATURES.with_columns(
        pl.col("category").cast(pl.Categorical), title="item", price=pl.Series([1.0, None, 3, 20.5])
    )
    attributes = build_dataset(IDS, derive_graph(LOG), item_features=features)[1].item_features
    assert [attribute.kind for attribute in attributes.values()] == ["category", "text", "number"]
    assert attributes["price"].numbers.nan_to_num(-1).tolist() == [20.5, -1, -1, -1, 3, 1]


def test_extended_histories_reach_queries_only():
    ids, dataset = build_dataset(IDS, derive_graph(LOG), THRESHOLD, LOG, FEATURES, SETTINGS)
    later_events = LOG[[5, 5, 5]].with_columns(
        user=pl.Series(["u2", "u2", "unknown"]), item=pl.Series(["z", "unknown", "b"]), timestamp=DAYS[3]
    )
    extended = extend_histories(ids, dataset, later_events, THRESHOLD, SETTINGS, datetime(2024, 1, 5, tzinfo=UTC))
    query = extended.build_query(torch.tensor([1]))
    assert ids.items[query.events.items.numpy()].to_list() == ["c", "e", "z"]
    assert ids.items[query.history.columns.numpy()].to_list() == ["c", "e", "z"]
    assert query.timestamp == MICROSECONDS[3] + 86_400 * 10**6
    assert extended.events is dataset.events and extended.graph is dataset.graph
