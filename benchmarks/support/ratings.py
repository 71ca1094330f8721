"""Rating graphs and dense rating matrices, for benchmarks that bypass the pipeline."""

import numpy as np
import polars as pl
import torch

from benchmarks.support.datasets import PAIR
from recpipe.core.graph import Graph
from recpipe.data.edges import IdMaps, merge_edges
from recpipe.impute.knn import estimate_ratings
from recpipe.serialization.arrays import build_graph


def build_rating_graph(log: pl.DataFrame, ids: IdMaps | None = None) -> tuple[IdMaps, Graph]:
    """Build the graph of the columns `user`, `item` and `rating`. If `ids` is set, it is extended with the new ids."""
    events = log.select(
        pl.col(PAIR).cast(pl.String), "rating", weight=pl.lit(None, pl.Float64), timestamp=pl.lit(None, pl.Datetime)
    )
    ids = ids.extend_with(events) if ids else IdMaps.from_events(events)
    return ids, build_graph(merge_edges(events, ids, None), ids, torch.device("cpu"))


def build_rating_matrix(graph: Graph) -> np.ndarray:
    matrix = np.full(graph.shape, np.nan)
    matrix[graph.users, graph.items] = graph.ratings
    return matrix


def impute_all_cells(graph: Graph, matrix: np.ndarray, k: int) -> np.ndarray:
    users, items = (torch.from_numpy(side.copy()) for side in np.isnan(matrix).nonzero())
    imputed_matrix = matrix.copy()
    imputed_matrix[users, items] = estimate_ratings(graph, users, items, k)
    return imputed_matrix
