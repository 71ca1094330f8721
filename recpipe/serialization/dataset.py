"""Builds a `Dataset` from tables, and stores the parts of it that a fitted model needs in order to score."""

from dataclasses import replace
from datetime import datetime
from functools import partial

import polars as pl
import torch
from torch import Tensor

from recpipe.core.dataset import NO_VALUE, Dataset, IdMap, ItemAttribute
from recpipe.core.events import NO_ORDER, NO_TIMESTAMP, NO_TYPE, Events
from recpipe.core.graph import Graph
from recpipe.core.query import Histories
from recpipe.core.scorer import Scorer, resize_scorer
from recpipe.data.edges import IdMaps, compute_edge_weights, merge_edges
from recpipe.data.settings import GraphSettings
from recpipe.schemas.stage_results import GraphResult
from recpipe.serialization.arrays import build_graph, load_graph, load_scorer, to_tensor
from recpipe.store.artifact import Artifact


def build_dataset(
    ids: IdMaps,
    graph: Graph,
    like_threshold: float | None = None,
    log: pl.DataFrame | None = None,
    item_features: pl.DataFrame | None = None,
    graph_settings: GraphSettings | None = None,
) -> tuple[IdMaps, Dataset]:
    """Return the ids, extended by the new items, and the dataset.

    `graph` was built from `log` with `graph_settings`, and has the nodes `ids`. `item_features` has the column
    `item`, and one column per attribute: String for text, Categorical, or numeric.
    """
    item_ids, attributes = ids.items, {}
    if item_features is not None:
        described_ids = item_features["item"]
        item_ids = pl.concat([item_ids, described_ids.filter(~described_ids.is_in(item_ids.implode())).sort()])
        columns = item_ids.to_frame().join(item_features, on="item", how="left", maintain_order="left").drop("item")
        attributes = {column.name: _encode_attribute(column, graph.device) for column in columns}
    dataset = Dataset(IdMap(ids.users.to_numpy()), IdMap(item_ids.to_numpy()), graph, item_features=attributes)
    if log is not None:
        dataset = replace(
            dataset,
            events=_build_events(log, ids, like_threshold, graph.device),
            end_time=_get_end_time(log),
            derive_graph=partial(_derive_graph, ids, like_threshold, graph_settings) if graph_settings else None,
        )
    return IdMaps(ids.users, item_ids), dataset


def serialize_dataset(ids: IdMaps, dataset: Dataset) -> dict[str, pl.DataFrame]:
    """Return the tables that a train artifact adds to its graph, so that queries can be built from the two."""
    tables = {}
    if dataset.events is not None:
        tables["events"] = _to_log(dataset.events, ids)
    if dataset.item_count > dataset.graph.item_count:
        tables["new_items"] = ids.items[dataset.graph.item_count :].to_frame()
    return tables


def load_dataset(graph: Artifact, train: Artifact, device: torch.device) -> tuple[IdMaps, Dataset]:
    """Return the ids and the dataset of the model in `train`, without item features: its scorer holds those."""
    log, new_items = (train.read_table(name) if train.has_table(name) else None for name in ("events", "new_items"))
    return build_dataset(*load_graph(graph, device), graph.get_result(GraphResult).like_threshold, log, new_items)


def load_resized_scorer(train: Artifact, dataset: Dataset) -> Scorer:
    """Return the scorer in `train`, which was fitted on the graph of `dataset`, as a scorer of the dataset's items."""
    new_item_count = train.read_table("new_items").height if train.has_table("new_items") else 0
    scorer = load_scorer(train, dataset.graph)
    return resize_scorer(scorer, dataset.graph.item_count + new_item_count, dataset.item_count)


def extend_histories(
    ids: IdMaps,
    dataset: Dataset,
    later_events: pl.DataFrame,
    like_threshold: float | None,
    settings: GraphSettings,
    end_time: datetime | None = None,
) -> Dataset:
    """Return `dataset` with queries that hold `later_events` as well as its own events.

    Events of a user or an item that `ids` lacks are omitted. By default, `end_time` is the newest timestamp.
    """
    assert dataset.events is not None
    is_known = pl.col("user").is_in(ids.users.implode()) & pl.col("item").is_in(ids.items.implode())
    earlier_events = _to_log(dataset.events, ids)
    # The two tables number their orders differently, so an order that spans both becomes two.
    later_events = later_events.filter(is_known).with_columns(order_id="later " + pl.col("order_id"))
    log = pl.concat([earlier_events, later_events])
    if log["is_target"].count():  # where it is null, every positive event is a target
        log = log.with_columns(pl.col("is_target").fill_null(True))
    graph = _build_log_graph(log, ids, like_threshold, settings, dataset.graph.device)
    histories = Histories(graph.positive_matrix, _build_events(log, ids, like_threshold, graph.device))
    timestamps = log if end_time is None else pl.DataFrame({"timestamp": [end_time]})
    return replace(dataset, histories=histories, end_time=_get_end_time(timestamps))


def build_history_graph(ids: IdMaps, dataset: Dataset, like_threshold: float | None, settings: GraphSettings) -> Graph:
    """Return the graph of the events in the queries of `dataset`, which `extend_histories` returned."""
    assert dataset.histories and dataset.histories.events is not None
    return _derive_graph(ids, like_threshold, settings, dataset.histories.events)


def _get_end_time(log: pl.DataFrame) -> int | None:
    end_time: int | None = log.select(pl.max("timestamp").dt.epoch("us")).item()
    return end_time


def _encode_attribute(column: pl.Series, device: torch.device) -> ItemAttribute:
    text = column.cast(pl.String)
    values, codes = IdMap(text.drop_nulls().unique().sort().to_numpy()), _encode_sorted(text, NO_VALUE, device)
    if column.dtype.is_numeric():
        return ItemAttribute(values, codes, "number")
    return ItemAttribute(values, codes, "text" if column.dtype == pl.String else "category")


def _encode_sorted(text: pl.Series, null_code: int, device: torch.device) -> Tensor:
    """Return the index of each value among the sorted distinct values."""
    distinct = text.drop_nulls().unique().sort()
    return to_tensor(text.cast(pl.Enum(distinct)).to_physical().cast(pl.Int64).fill_null(null_code), device)


def _build_events(log: pl.DataFrame, ids: IdMaps, like_threshold: float | None, device: torch.device) -> Events:
    rows = ids.add_indices(log).sort("user_index", "timestamp", "position", maintain_order=True)
    users, amounts, ratings = rows["user_index"], rows["weight"].fill_null(1), rows["rating"]
    is_positive = amounts >= 0
    if like_threshold is not None:
        is_positive &= (ratings >= pl.Series([like_threshold], dtype=pl.Float32)).fill_null(True)
    return Events(
        offsets=to_tensor(users.search_sorted(pl.int_range(len(ids.users) + 1, eager=True), side="left"), device),
        items=to_tensor(rows["item_index"], device),
        timestamps=to_tensor(rows["timestamp"].dt.epoch("us").fill_null(NO_TIMESTAMP), device),
        amounts=to_tensor(amounts, device),
        ratings=to_tensor(ratings, device),
        types=_encode_sorted(rows["event"], NO_TYPE, device),
        is_positive=to_tensor(is_positive, device),
        is_target=to_tensor(is_positive & rows["is_target"].fill_null(True), device),
        orders=_encode_orders(rows, device),
        prices=to_tensor(rows["price"], device),
        type_names=tuple(rows["event"].drop_nulls().unique().sort()),
        is_sequence=not rows["position"].has_nulls(),
    )


def _encode_orders(rows: pl.DataFrame, device: torch.device) -> Tensor:
    """Return the index of the first event of each event's order."""
    ordered = rows.select("user_index", "order_id").with_row_index().drop_nulls()
    first_indices = ordered.select(pl.min("index").over("user_index", "order_id")).to_series()
    orders = torch.full((rows.height,), NO_ORDER, device=device)
    orders[to_tensor(ordered["index"], device)] = to_tensor(first_indices, device)
    return orders


def _to_log(events: Events, ids: IdMaps) -> pl.DataFrame:
    """Return `events` with the columns of the validated log, in their own order."""
    timestamps, types, orders, is_target, positions = (
        pl.Series(column.cpu().numpy())
        for column in (events.timestamps, events.types, events.orders, events.is_target, events.positions)
    )
    return pl.DataFrame(
        {
            "user": ids.users[events.rows.cpu().numpy()],
            "item": ids.items[events.items.cpu().numpy()],
            "rating": pl.Series(events.ratings.cpu().numpy(), nan_to_null=True),
            "weight": events.amounts.cpu().numpy(),
            "timestamp": timestamps.replace(NO_TIMESTAMP, None).cast(pl.Datetime("us", "UTC")),
            "event": pl.Series(events.type_names, dtype=pl.String).gather(types.replace(NO_TYPE, None)),
            "order_id": orders.replace(NO_ORDER, None).cast(pl.String),
            "price": pl.Series(events.prices.cpu().numpy(), nan_to_null=True),
            "position": (positions if events.is_sequence else positions.clear(len(events))).cast(pl.Int32),
            "is_target": is_target.clear(len(events)) if events.is_target.equal(events.is_positive) else is_target,
        }
    )


def _derive_graph(ids: IdMaps, like_threshold: float | None, settings: GraphSettings, events: Events) -> Graph:
    return _build_log_graph(_to_log(events, ids), ids, like_threshold, settings, events.items.device)


def _build_log_graph(
    log: pl.DataFrame, ids: IdMaps, like_threshold: float | None, settings: GraphSettings, device: torch.device
) -> Graph:
    return build_graph(compute_edge_weights(merge_edges(log, ids, like_threshold), settings), ids, device)
